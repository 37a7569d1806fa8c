/* The part of the microbenchmarks that measures one core, and the link between two ranks. It is
 * included by probe.c. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DATA, WORD, PIECE, MOST = 64 << 20, SAMPLES = 201 };

static int rank, peer, medium;
static char *out, *in;
static const char *link_name;

static void report(const char *key, double value)
{
    if (rank == 0)
        printf("regatta %s.%s %.9g\n", link_name, key, value);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void send(int bytes, int tag) { MPI_Send(out, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD); }

static void receive(int bytes, int tag)
{
    MPI_Recv(in, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Returns rank 0's value to both, so that they take the same path. */
static double agreed(double value)
{
    if (rank == 0)
        MPI_Send(&value, 1, MPI_DOUBLE, peer, WORD, MPI_COMM_WORLD);
    else
        MPI_Recv(&value, 1, MPI_DOUBLE, peer, WORD, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return value;
}

/* Keeps the processor busy, as a program's own work would. */
static void work(double seconds)
{
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        continue;
}

/* Something that both ranks do and rank 0 times. */
typedef double experiment(int bytes, double pause);

/* The time at position `place` among `count` tries, shortest first. */
static double ranked(experiment *run, int bytes, double pause, int count, int place)
{
    double samples[SAMPLES];
    for (int i = 0; i < count; i++)
        samples[i] = run(bytes, pause);
    qsort(samples, count, sizeof *samples, by_value);
    return agreed(samples[place]);
}

static double median(experiment *run, int bytes, double pause, int count)
{
    return ranked(run, bytes, pause, count, count / 2);
}

/* Few long transfers go undisturbed, and a disturbance only ever slows one. */
static double fastest(experiment *run, int bytes, int count) { return ranked(run, bytes, 0, count, 0); }

/* A message and an empty reply. */
static double round_trip(int bytes, double pause)
{
    if (rank != 0) {
        receive(bytes, DATA);
        send(0, WORD);
        return 0;
    }
    work(pause);
    double start = MPI_Wtime();
    send(bytes, DATA);
    receive(0, WORD);
    return MPI_Wtime() - start;
}

/* The call that sends a message. */
static double sending(int bytes, double pause)
{
    if (rank != 0)
        return round_trip(bytes, pause);
    work(pause);
    double start = MPI_Wtime();
    send(bytes, DATA);
    double took = MPI_Wtime() - start;
    receive(0, WORD);
    return took;
}

/* The call that receives a message which has already come. */
static double receiving(int bytes, double pause)
{
    if (rank != 0) {
        receive(0, WORD);
        send(bytes, DATA);
        return 0;
    }
    send(0, WORD);
    work(pause);
    double start = MPI_Wtime();
    receive(bytes, DATA);
    return MPI_Wtime() - start;
}

/* Data both ways at once, in pieces that need no handshake, so that only the link can hold it up. */
static double exchange(int bytes, double pause)
{
    int pieces = bytes / medium;
    MPI_Request *requests = malloc(2 * pieces * sizeof *requests);
    for (int i = 0; i < pieces; i++)
        MPI_Irecv(in + i * medium, medium, MPI_BYTE, peer, PIECE, MPI_COMM_WORLD, &requests[i]);
    round_trip(0, pause);
    double start = MPI_Wtime();
    for (int i = 0; i < pieces; i++)
        MPI_Isend(out + i * medium, medium, MPI_BYTE, peer, PIECE, MPI_COMM_WORLD, &requests[pieces + i]);
    for (int i = 0; i < 2 * pieces; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    round_trip(0, 0);
    free(requests);
    return MPI_Wtime() - start;
}

/* 1 if a send ends although its receive has not been posted. */
static double is_eager(int bytes, double patience)
{
    int done = 0;
    if (rank != 0) {
        receive(0, WORD);
        receive(bytes, DATA);
        return 0;
    }
    MPI_Request request;
    MPI_Isend(out, bytes, MPI_BYTE, peer, DATA, MPI_COMM_WORLD, &request);
    for (double end = MPI_Wtime() + patience; !done && MPI_Wtime() < end;)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    send(0, WORD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return done;
}

static int eager_limit(double seconds_per_byte)
{
    int eager = 0, waits = (1 << 20) + 1;
    while (waits - eager > 1 + eager / 256) {
        int size = eager == 0 && waits > 8 ? waits / 4 : (eager + waits) / 2;
        if (median(is_eager, size, 0.005 + 2 * size * seconds_per_byte, 3) > 0)
            eager = size;
        else
            waits = size;
    }
    return eager;
}

/* The processor's time for a message, at both ends together. */
static double calls(int bytes, double seconds_per_byte)
{
    double pause = 200e-6 + 1.5 * bytes * seconds_per_byte;
    return median(sending, bytes, pause, 31) + median(receiving, bytes, pause, 31);
}

/* The largest size, by doubling, whose calls take less than twice as long as an empty message's. */
static int small_limit(double seconds_per_byte)
{
    double empty = calls(0, 0);
    int small = 0;
    for (int size = 256; size < medium && calls(size, seconds_per_byte) < 2 * empty; size *= 2)
        small = size;
    return small;
}

/* The most bytes of any message that arrive sooner than the steady rate allows. */
static double burst(double pause, double seconds_per_byte)
{
    /* A disturbed empty trip would make every other look early. */
    double empty = ranked(round_trip, 0, pause, 31, 0), most = 0;
    for (int size = 1024; size <= medium; size *= 2) {
        double took = median(round_trip, size, pause, 31) - empty;
        double early = took > 0 ? size - took / seconds_per_byte : size;
        most = early > most ? early : most;
    }
    return most;
}

/* The bytes that this network namespace has sent over IP, or 0. */
static double ip_bytes(void)
{
    char line[4096];
    double bytes = 0;
    FILE *file = fopen("/proc/self/net/netstat", "r");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, "IpExt: %*s %*s %*s %*s %*s %*s %*s %lf", &bytes);
    if (file)
        fclose(file);
    return bytes;
}

/* The seconds for which this thread has been ready to run but has had no core, or 0. */
static double waited_for_core(void)
{
    double nanoseconds = 0;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file)
        return 0;
    if (fscanf(file, "%*f %lf", &nanoseconds) != 1)
        nanoseconds = 0;
    fclose(file);
    return nanoseconds * 1e-9;
}

/* Reports the larger of the two ranks' values. */
static void report_larger(const char *key, double own)
{
    double other;
    MPI_Sendrecv(&own, 1, MPI_DOUBLE, peer, WORD, &other, 1, MPI_DOUBLE, peer, WORD, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    report(key, own > other ? own : other);
}

static void measure(const char *name)
{
    link_name = name;
    double start = MPI_Wtime(), waited_before = waited_for_core();
    median(round_trip, 0, 0, SAMPLES);
    report("busy_trip", median(round_trip, 0, 0, 51));
    report("fastest_trip", fastest(round_trip, 0, 51));
    int large = 512 << 10;
    while (large < MOST && fastest(round_trip, large, 3) < 0.01)
        large *= 2;
    double before = ip_bytes(), stream = fastest(round_trip, large, 25), per_byte = stream / large;
    report("over_ip", ip_bytes() - before > 20.0 * large);
    report("large", large);
    report("large_trip", stream);
    report("large_send", fastest(sending, large, 5));
    int eager = eager_limit(per_byte);
    for (medium = 32 << 10; medium > eager && medium > 1024;)
        medium /= 2;
    int both = large < 1024 * medium ? large : 1024 * medium;
    report("large_exchange", fastest(exchange, both, 25) * large / both);
    /* The pause lets a shaped link's bucket fill, and a message arrive. */
    double pause = 200e-6 + 1.5 * medium * per_byte;
    report("eager_limit", eager);
    report("empty_trip", median(round_trip, 0, 200e-6, SAMPLES));
    report("empty_send", median(sending, 0, 200e-6, SAMPLES));
    report("empty_receive", median(receiving, 0, 200e-6, SAMPLES));
    report("small", small_limit(per_byte));
    report("burst", burst(pause, per_byte));
    report("medium", medium);
    report("medium_send", median(sending, medium, pause, 31));
    report("medium_receive", median(receiving, medium, pause, 31));
    report_larger("waited", (waited_for_core() - waited_before) / (MPI_Wtime() - start));
}

/* How fast one core combines and copies data. */
static void measure_core(void)
{
    double reducing = 1e9, copying = 1e9;
    for (int i = 0; i < 5; i++) {
        double start = MPI_Wtime();
        MPI_Reduce_local(out, in, (4 << 20) / sizeof(double), MPI_DOUBLE, MPI_SUM);
        double reduced = MPI_Wtime();
        memcpy(in, out, 4 << 20);
        double copied = MPI_Wtime();
        reducing = reduced - start < reducing ? reduced - start : reducing;
        copying = copied - reduced < copying ? copied - reduced : copying;
    }
    report("reduce", (4 << 20) / reducing);
    report("copy", (4 << 20) / copying);
}

/* Reads the clock without pause. A jump of a microsecond or more is an interruption, unless it is so
 * long that another program must have had the core. */
static void measure_noise(void)
{
    double start = MPI_Wtime(), last = start, lost = 0;
    int interruptions = 0;
    while (last < start + 0.2) {
        double now = MPI_Wtime();
        if (now - last > 1e-6 && now - last < 200e-6) {
            interruptions++;
            lost += now - last;
        }
        last = now;
    }
    if (interruptions > 0 && lost < 0.1 * (last - start)) {
        report("noise_period", (last - start) / interruptions);
        report("noise_length", lost / interruptions);
    }
}
