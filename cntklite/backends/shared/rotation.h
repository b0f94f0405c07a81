/* Which frames meet in negative sampling, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE and Index.
 *
 * A frame's partner 0 is itself, and partner `number` lies shift + number - 1 frames later, around the minibatch.
 * `backwards` gives the frame whose partner this one is.
 */
ALWAYS_INLINE Index partner(Index frame, Index number, Index shift, Index frames, bool backwards)
{
    Index offset = number ? (shift + number - 1) % frames : 0, other = frame + (backwards ? frames - offset : offset);
    return other < frames ? other : other - frames;
}
