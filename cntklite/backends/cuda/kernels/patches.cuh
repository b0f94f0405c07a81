/* Where the elements of a convolution's patches lie. The includer defines RANK, and the integer types Offset and
 * SignedOffset, which are as narrow as the sizes allow. Offsets wrap round, so they can stand for negative numbers.
 *
 * The matrix of patches has an element for each place, which is a pixel of the result, and each entry of a patch,
 * which is a tap and a channel. The channels vary fastest, as in the image. The matrix is never stored.
 */
#pragma once
#include "pack.cuh"

/* An argument is a 64-bit word, however little of it is needed. */
struct Size {
    Index word;
    __device__ operator Offset() const { return (Offset)word; }
};

/* convolution_plan.py explains the fields of these two. */
struct Axis {
    Size pixels, pixel_step, results, phases, places, place_step, kernel, tap_skip, tap_step, spacing, shift, dilation;
};

struct Convolution {
    Size groups, depth, rows, frame_step;
    Axis axes[RANK];
};

/* A number with a radix of its own for each digit but the last. It counts without dividing, which a GPU does slowly. */
struct Counter {
    Offset digits[RANK + 1], steps[RANK + 1], radices[RANK];

    __device__ void start(Offset number, Offset step)
    {
#pragma unroll
        for (int k = 0; k < RANK; k++) {
            digits[k] = number % radices[k], number /= radices[k];
            steps[k] = step % radices[k], step /= radices[k];
        }
        digits[RANK] = number, steps[RANK] = step;
    }

    __device__ void advance()
    {
        bool carries = false;
#pragma unroll
        for (int k = 0; k < RANK; k++) {
            digits[k] += steps[k] + carries;
            carries = digits[k] >= radices[k];
            if (carries)
                digits[k] -= radices[k];
        }
        digits[RANK] += steps[RANK] + carries;
    }
};

/* What a place, or an entry, adds to the position of an element in the image. */
struct Site {
    Offset offset, at[RANK];

    /* Moves it so far that it meets no other site inside the image. */
    __device__ void remove() { at[0] = (Offset)1 << (8 * sizeof(Offset) - 2); }
};

/* Loads neighbouring numbers, or gives zeros. Counting bytes in a narrow type takes fewer instructions. */
template <int COUNT>
__device__ Pack<COUNT> load_if(bool exists, const real *numbers, Offset offset)
{
    Pack<COUNT> pack = {};
    if (exists)
        pack = load_pack<COUNT>((const real *)((const char *)numbers + offset * (Offset)sizeof(real)));
    return pack;
}

/* The patches of one phase. */
struct Patches {
    const Convolution &sizes;
    const real *image; /* from the first frame, and the group's first channel */
    Offset first_result[RANK], first_pixel[RANK], first_tap[RANK], taps[RANK], entries;

    __device__ Patches(const Convolution &sizes, const real *image, Offset phase) : sizes(sizes), image(image)
    {
        entries = sizes.depth;
#pragma unroll
        for (int k = 0; k < RANK; k++) {
            const Axis &axis = sizes.axes[k];
            first_result[k] = phase % axis.phases, phase /= axis.phases;
            SignedOffset cell = first_result[k] + axis.shift, spacing = (Offset)axis.spacing;
            for (first_tap[k] = 0; first_tap[k] < axis.kernel && cell % spacing; first_tap[k]++)
                cell += (SignedOffset)axis.dilation;
            first_pixel[k] = cell / spacing;
            taps[k] = (axis.kernel - first_tap[k] + axis.tap_skip - 1) / axis.tap_skip;
            entries *= taps[k];
        }
    }

    /* The digits are the coordinates, and then the frame. */
    __device__ Counter count_places(Offset first, Offset step) const
    {
        Counter places;
#pragma unroll
        for (int k = 0; k < RANK; k++)
            places.radices[k] = sizes.axes[k].places;
        places.start(first, step);
        return places;
    }

    /* The digits are the channel, and then the coordinates of the tap. */
    __device__ Counter count_entries(Offset first, Offset step) const
    {
        Counter counter;
        counter.radices[0] = sizes.depth;
#pragma unroll
        for (int k = 1; k < RANK; k++)
            counter.radices[k] = taps[k - 1] ? taps[k - 1] : 1;
        counter.start(first, step);
        return counter;
    }

    __device__ Site place(const Counter &places, bool exists) const
    {
        Site site = {places.digits[RANK] * sizes.frame_step};
#pragma unroll
        for (int k = 0; k < RANK; k++) {
            site.at[k] = first_pixel[k] + places.digits[k] * sizes.axes[k].place_step;
            site.offset += site.at[k] * sizes.axes[k].pixel_step;
        }
        if (!exists)
            site.remove();
        return site;
    }

    __device__ Site entry(const Counter &counter, bool exists) const
    {
        Site site = {counter.digits[0]};
#pragma unroll
        for (int k = 0; k < RANK; k++) {
            site.at[k] = counter.digits[k + 1] * sizes.axes[k].tap_step;
            site.offset += site.at[k] * sizes.axes[k].pixel_step;
        }
        if (!exists)
            site.remove();
        return site;
    }

    /* The number of an entry's tap in the whole kernel. */
    __device__ Offset tap(const Counter &counter) const
    {
        Offset number = 0;
#pragma unroll
        for (int k = RANK - 1; k >= 0; k--)
            number = number * sizes.axes[k].kernel + first_tap[k] + counter.digits[k + 1] * sizes.axes[k].tap_skip;
        return number;
    }

    /* Loads neighbouring channels. `common` is the site that several loads share. */
    template <int COUNT>
    __device__ Pack<COUNT> load(const Site &common, const Site &own) const
    {
        bool is_inside = true;
#pragma unroll
        for (int k = 0; k < RANK; k++)
            is_inside &= common.at[k] + own.at[k] < sizes.axes[k].pixels;
        return load_if<COUNT>(is_inside, image, common.offset + own.offset);
    }
};
