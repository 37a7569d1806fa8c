/* substitute BITS: the inner loop of table.c on one processor, for `regatta cache`. The main table is
 * far larger than any cache; the substitution table has 2^BITS words. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TABLE_BITS = 23 };

int main(int argc, char **argv)
{
    int bits = argc > 1 ? atoi(argv[1]) : 12;
    long updates = argc > 2 ? atol(argv[2]) : 200000;
    volatile uint64_t *table = calloc(1 << TABLE_BITS, 8), *substitute = calloc(1 << bits, 8);
    uint64_t state = 0x9e3779b97f4a7c15;
    if (!table || !substitute)
        return 2;
    while (updates--) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        uint64_t value = substitute[state >> (64 - bits)];
        table[state & ((1 << TABLE_BITS) - 1)] ^= value;
    }
    printf("%" PRIx64 "\n", table[0] ^ state);
    return 0;
}
