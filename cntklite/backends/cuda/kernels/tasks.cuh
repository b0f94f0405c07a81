/* What the kernels that task_code.py writes are made of. Such a kernel gives each of its tasks some of its blocks. */
#pragma once
#include "map.cuh"
#include "reduce.cuh"

/* A block's place among those of its task. */
struct Share {
    unsigned block, blocks;

    /* Calls work(item, exists) for each item. A team that is left over is called too, to take part in barriers. */
    template <class Position, class Work>
    __device__ void for_each(Team team, Position begin, Position end, Work work) const
    {
        Position teams = THREADS / team.size;
#pragma unroll 1
        for (Position first = begin + block * teams; first < end; first += blocks * teams)
            work(first + team.number, first + team.number < end);
    }
};

/* Neighbouring elements, which one instruction loads or stores. */
struct alignas(16) Packet {
    real lanes[16 / sizeof(real)];
};

/* Tasks with the same code, and the first block of each. One more entry says where the last task's blocks end. */
template <class Task, int COUNT>
struct Tasks {
    Index first_blocks[COUNT + 1];
    Task tasks[COUNT];

    __device__ bool has_started(int number) const { return blockIdx.x >= (unsigned)first_blocks[number]; }
    __device__ bool has_block() const { return !has_started(COUNT); }

    __device__ void run(const Range *frames) const
    {
        Task task = tasks[0];
        unsigned first = first_blocks[0], end = first_blocks[1];
        auto choose = [&](int number) {
            task = tasks[number];
            first = first_blocks[number];
            end = first_blocks[number + 1];
        };
        if (sizeof(Tasks) <= 256) { /* a variable index would make the compiler copy so few to the stack */
#pragma unroll
            for (int number = 1; number < COUNT; number++)
                if (has_started(number))
                    choose(number);
        } else {
            int number = 0;
#pragma unroll
            for (int step = 256; step; step /= 2) /* a kernel's arguments cannot hold more tasks than this finds */
                if (step < COUNT && number + step < COUNT && has_started(number + step))
                    number += step;
            choose(number);
        }
        task.run(Share{blockIdx.x - first, end - first}, frames);
    }
};

/* Reduces the middle of [outer, length, inner], for the results in this range. term(at, column) gives an element.
 * With several `parts`, each covers some of the length, and has a whole set of results of its own.
 */
template <class Reduction, class Position, class Out, class Term>
__device__ void reduce_middle(Share share, Range results, Position length, Position inner, int team_size,
                              Position parts, Out *output, Term term)
{
    Team team = inner == 1 ? Team::adjacent(team_size) : Team::interleaved(team_size);
    Position first = results.begin, count = results.count();
    share.for_each<Position>(team, 0, parts * count, [&](Position item, bool exists) {
        Position part = item / count, result = first + item % count;
        Position column = result % inner, start = (result - column) * length + column;
        Position end = exists ? length : 0;
        auto of_row = [&](Position row) { return term(start + row * inner, column); };
        auto value = reduce_terms<Reduction, 8, Position>(team, part * team.size, end, parts * team.size, of_row);
        if (exists && team.lane == 0)
            output[first + item] = value;
    });
}

/* Calls finish(result, value) in one thread for each result. */
template <class Reduction, class Position, class In, class Finish>
__device__ void combine_parts(Share share, const In *partial, Position results, Position parts, int team_size,
                              Finish finish)
{
    Team team = Team::interleaved(team_size);
    share.for_each<Position>(team, 0, results, [&](Position result, bool exists) {
        auto of_part = [&](Position part) { return partial[part * results + result]; };
        auto value = reduce_terms<Reduction, 4, Position>(team, 0, exists ? parts : 0, team.size, of_part);
        if (exists && team.lane == 0)
            finish(result, value);
    });
}
