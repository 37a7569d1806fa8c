/* The microbenchmarks of `regatta calibrate`. Rank 0 measures its link to one rank on its own node
 * and to one on another, and prints "regatta KEY VALUE" lines, in seconds and bytes. Then groups of
 * ranks time patterns by size, as "regatta table NAME RANKS NODES BYTES SECONDS" lines.
 * With a folder as its argument, it also times writes to files there. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DATA, WORD, PIECE, MOST = 64 << 20, SAMPLES = 201 };
/* The buffers of the ranks that measure no link, and the messages that a stream has open. */
enum { GROUP_BUFFER = 16 << 20, WINDOW = 64 };
/* What the ranks of one node write together. */
enum { WRITTEN_BY_NODE = 256 << 20 };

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

/* A barrier in which ranks sleep, so that they leave the processors to those that measure. */
static void rest(void)
{
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

/* The ranks that time a pattern together, and this rank's position among them. */
static MPI_Comm group;
static int group_rank, group_size;

/* Something that every rank of the group does, with blocks of `bytes`. */
typedef void pattern(int bytes);

/* The rank in the other half of the group that has the same position there. */
static int opposite(void) { return (group_rank + group_size / 2) % group_size; }

static void ping_pong(int bytes)
{
    if (group_rank == 0)
        MPI_Send(out, bytes, MPI_BYTE, 1, DATA, group);
    MPI_Recv(in, bytes, MPI_BYTE, 1 - group_rank, DATA, group, MPI_STATUS_IGNORE);
    if (group_rank == 1)
        MPI_Send(out, bytes, MPI_BYTE, 0, DATA, group);
}

static void ring(int bytes)
{
    int next = (group_rank + 1) % group_size, previous = (group_rank + group_size - 1) % group_size;
    MPI_Sendrecv(out, bytes, MPI_BYTE, next, DATA, in, bytes, MPI_BYTE, previous, DATA, group, MPI_STATUS_IGNORE);
}

static void swap_halves(int bytes)
{
    MPI_Sendrecv(out, bytes, MPI_BYTE, opposite(), DATA, in, bytes, MPI_BYTE, opposite(), DATA, group,
                 MPI_STATUS_IGNORE);
}

/* The first half of the group sends to the second, a window of messages at a time. */
static void stream(int bytes)
{
    MPI_Request requests[WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        if (group_rank < group_size / 2)
            MPI_Isend(out, bytes, MPI_BYTE, opposite(), DATA, group, &requests[i]);
        else
            MPI_Irecv(in + i * bytes, bytes, MPI_BYTE, opposite(), DATA, group, &requests[i]);
    }
    for (int i = 0; i < WINDOW; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    swap_halves(0);
}

static void allreduce(int bytes) { MPI_Allreduce(out, in, bytes / 4, MPI_INT, MPI_MAX, group); }
static void allgather(int bytes) { MPI_Allgather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, group); }
static void alltoall(int bytes) { MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, group); }

/* The slowest rank's mean time for `count` repeats. */
static double repeated(pattern *run, int bytes, int count)
{
    MPI_Barrier(group);
    double start = MPI_Wtime(), slowest;
    for (int i = 0; i < count; i++)
        run(bytes);
    double mean = (MPI_Wtime() - start) / count;
    MPI_Allreduce(&mean, &slowest, 1, MPI_DOUBLE, MPI_MAX, group);
    return slowest;
}

/* The best of three spells of about two milliseconds, after one repeat to warm up. */
static double best_time(pattern *run, int bytes)
{
    double once = repeated(run, bytes, 1), best = 1e9;
    int count = once > 2e-3 ? 1 : once < 10e-6 ? 200 : (int)(2e-3 / once);
    for (int spell = 0; spell < 3; spell++) {
        double took = repeated(run, bytes, count);
        best = took < best ? took : best;
    }
    return best;
}

static void report_row(const char *name, int nodes, double bytes, double seconds)
{
    if (group_rank == 0)
        printf("regatta table %s %d %d %.0f %.9g\n", name, group_size, nodes, bytes, seconds);
}

/* Times a pattern that counts as `messages`, at growing sizes up to `largest` bytes or
 * until it takes a twentieth of a second. */
static void tabulate(const char *name, pattern *run, int nodes, int largest, int messages)
{
    double took = 0;
    for (int bytes = 4; bytes <= largest && took < 0.05; bytes *= bytes < 65536 ? 4 : 2) {
        took = best_time(run, bytes);
        report_row(name, nodes, bytes, took / messages);
    }
}

/* Has each rank of the group write a file of its own in `folder`, and wait until it is stored. */
static void measure_writes(const char *folder, int nodes)
{
    char path[4096];
    int pieces = (int)((double)WRITTEN_BY_NODE * nodes / group_size / (1 << 20)) + 1;
    snprintf(path, sizeof path, "%s/%d", folder, rank);
    MPI_Barrier(group);
    double start = MPI_Wtime();
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600), whole = file >= 0;
    for (int i = 0; i < pieces && whole; i++)
        whole = write(file, out, 1 << 20) == 1 << 20;
    if (!whole || fsync(file) != 0 || close(file) != 0) {
        perror(path);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(group);
    report_row("write", nodes, (double)pieces * group_size * (1 << 20), MPI_Wtime() - start);
    unlink(path);
}

/* Makes the group of the ranks that are `members`, in order of `key`. Returns whether this is one. */
static int form_group(int member, int key)
{
    rest();
    if (group != MPI_COMM_NULL)
        MPI_Comm_free(&group);
    MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, key, &group);
    if (member) {
        MPI_Comm_rank(group, &group_rank);
        MPI_Comm_size(group, &group_size);
    }
    return member;
}

/* Where the ranks are. Nodes are numbered in the order of their first ranks. */
struct layout {
    int nodes, own_node, position_on_node;
    /* The ranks on each of the first two nodes. */
    int on_node[2];
    /* Rank 0's partner on its own node and on another, or -1. */
    int partners[2];
};

static struct layout find_layout(void)
{
    struct layout layout = {.partners = {-1, -1}};
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    int ranks, length;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Get_processor_name(host, &length);
    char(*hosts)[sizeof host] = malloc(ranks * sizeof host);
    int *first_ranks = malloc(ranks * sizeof *first_ranks);
    if (!hosts || !first_ranks)
        MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Allgather(host, sizeof host, MPI_CHAR, hosts, sizeof host, MPI_CHAR, MPI_COMM_WORLD);
    for (int other = 0; other < ranks; other++) {
        int node = 0;
        while (node < layout.nodes && strcmp(hosts[first_ranks[node]], hosts[other]) != 0)
            node++;
        if (node == layout.nodes)
            first_ranks[layout.nodes++] = other;
        if (other == rank)
            layout.own_node = node;
        if (other < rank && strcmp(hosts[other], host) == 0)
            layout.position_on_node++;
        if (node < 2)
            layout.on_node[node]++;
        if (node < 2 && other > 0 && layout.partners[node] < 0)
            layout.partners[node] = other;
    }
    free(hosts);
    free(first_ranks);
    return layout;
}

/* Times collectives on the first node, on the first two, and on all; and writes, given a `folder`. */
static void measure_groups(struct layout layout, const char *folder)
{
    for (int nodes = 1; nodes <= layout.nodes; nodes = nodes < 2 || nodes == layout.nodes ? nodes + 1 : layout.nodes) {
        if (!form_group(layout.own_node < nodes, layout.own_node))
            continue;
        if (nodes == 1 && group_size > 1)
            tabulate("ring", ring, nodes, GROUP_BUFFER / 2, 1);
        if (group_size >= 4) {
            tabulate("allreduce", allreduce, nodes, 1 << 20, 1);
            tabulate("allgather", allgather, nodes, GROUP_BUFFER / group_size, 1);
            tabulate("alltoall", alltoall, nodes, GROUP_BUFFER / group_size, 1);
        }
        if (folder)
            measure_writes(folder, nodes);
    }
}

/* Times what shows when many ranks or nodes use the network at once. */
static void measure_sharing(struct layout layout)
{
    int node = layout.own_node, leads = layout.position_on_node == 0;
    int pairs = layout.on_node[0] < layout.on_node[1] ? layout.on_node[0] : layout.on_node[1];
    if (pairs > 1 && form_group(node < 2 && layout.position_on_node < pairs, node))
        tabulate("stream", stream, 2, 1024, pairs * WINDOW);
    if (layout.nodes < 4)
        return;
    if (form_group(leads && node < 2, node))
        report("one_pair", best_time(swap_halves, 1 << 20));
    if (form_group(leads && node < layout.nodes / 2 * 2, node))
        report("all_pairs", best_time(swap_halves, 1 << 20));
}

static void report_library(void)
{
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    report("open_mpi", strstr(version, "Open MPI") != NULL);
    report("intel", strstr(version, "Intel(R) MPI") != NULL);
    report("cray", strstr(version, "CRAY MPICH") != NULL);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    group = MPI_COMM_NULL;
    struct layout layout = find_layout();
    int measures_link = rank == 0 || rank == layout.partners[0] || rank == layout.partners[1];
    size_t buffer = measures_link ? MOST : GROUP_BUFFER;
    out = malloc(buffer);
    in = malloc(buffer);
    if (!out || !in)
        MPI_Abort(MPI_COMM_WORLD, 1);
    memset(out, 1, buffer);
    memset(in, 1, buffer);
    for (int far = 0; far < 2; far++) {
        peer = rank == 0 ? layout.partners[far] : 0;
        if (layout.partners[far] < 0 || !form_group(rank == 0 || rank == layout.partners[far], rank))
            continue;
        measure(far ? "network" : "memory");
        tabulate("ping-pong", ping_pong, 1 + far, 4 << 20, 2);
    }
    link_name = "node";
    if (rank == 0) {
        measure_core();
        measure_noise();
        report("ranks", layout.on_node[0]);
        report_library();
    }
    link_name = "job";
    report("nodes", layout.nodes);
    measure_groups(layout, argc > 1 ? argv[1] : NULL);
    measure_sharing(layout);
    form_group(0, 0);
    MPI_Finalize();
    return 0;
}
