/* Edit distance with equal penalties, for several pairs of sequences at once: one in each lane of a vector. */
#ifndef CNTKLITE_LEVENSHTEIN_H
#define CNTKLITE_LEVENSHTEIN_H

#include "kernels.h"

enum { PAIRS = 4, BUCKETS = 256 };

typedef struct {
    uint32_t *items;
    int64_t count;
} Tokens;

/* A hash table: for each token of a band of rows, a bit for each row in which it stands. */
typedef struct {
    uint32_t token[BUCKETS];
    uint64_t rows[BUCKETS];
} Occurrences;

typedef struct {
    Tokens first[PAIRS], second[PAIRS]; /* each has room for the longest of them */
    uint64_t *slopes;                   /* room for PAIRS words for each token of the longest */
    Occurrences occurrences[PAIRS];     /* all zeros between calls */
} Pairs;

int64_t sum_of_distances(Pairs *pairs);

#endif
