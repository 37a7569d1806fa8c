/* Spends a second of CPU time, four fifths of it in `hot`. */
#include <time.h>

static volatile unsigned long sink;

static void hot(void)
{
	for (int i = 0; i < 400000; i++)
		sink += i;
}

static void mild(void)
{
	for (int i = 0; i < 100000; i++)
		sink += i;
}

int main(void)
{
	while (clock() < CLOCKS_PER_SEC) {
		hot();
		mild();
	}
	return 0;
}
