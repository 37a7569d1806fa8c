/* The microbenchmarks of `regatta calibrate`. Rank 0 measures its link to one rank on its own node
 * and to one on another, and prints "regatta KEY VALUE" lines, in seconds and bytes. Then groups of
 * ranks time patterns by size, as "regatta table NAME RANKS NODES BYTES SECONDS" lines.
 * With a folder as its argument, it also times writes to files there. */
#include "probe_link.c"

/* The buffers of the ranks that measure no link, and the messages that a stream has open. */
enum { GROUP_BUFFER = 16 << 20, WINDOW = 64 };
/* What the ranks of one node write together. */
enum { WRITTEN_BY_NODE = 256 << 20 };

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
    double start = MPI_Wtime(), waited_before = waited_for_core(), most_waited;
    measure_groups(layout, argc > 1 ? argv[1] : NULL);
    measure_sharing(layout);
    form_group(0, 0);
    double waited = (waited_for_core() - waited_before) / (MPI_Wtime() - start);
    MPI_Allreduce(&waited, &most_waited, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    link_name = "group";
    /* With a rank on each of two nodes, no group measured anything. */
    if (layout.on_node[0] > 1 || layout.nodes >= 4)
        report("waited", most_waited);
    MPI_Finalize();
    return 0;
}
