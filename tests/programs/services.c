/* Uses the PMIx service that its argument names through libpmix, and prints what it got. */
#include <pmix.h>
#include <pmix_tool.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define OK(call) expect(PMIX_SUCCESS, call, #call)
#define INFO(key, type, kind, ...) info(key, &(type){__VA_ARGS__}, kind)
#define FLAG(key) INFO(key, bool, PMIX_BOOL, true)
#define TEXT(key, text) info(key, text, PMIX_STRING)
#define LIST(...) (pmix_info_t[]){__VA_ARGS__}, sizeof((pmix_info_t[]){__VA_ARGS__}) / sizeof(pmix_info_t)
#define OUR_EVENT (-4000)

static pmix_proc_t me, job;
static unsigned size;
static char *program;
static sem_t heard;

static void expect(pmix_status_t wanted, pmix_status_t status, const char *call) {
    if (status == wanted || (!wanted && status == PMIX_OPERATION_SUCCEEDED)) return;
    printf("%s: %s\n", call, PMIx_Error_string(status));
    exit(1);
}

static pmix_info_t info(const char *key, const void *value, pmix_data_type_t type) {
    pmix_info_t made = {0};
    PMIx_Info_load(&made, key, value, type);
    return made;
}

static pmix_info_t required(pmix_info_t made) {
    made.flags |= PMIX_INFO_REQD;
    return made;
}

static pmix_proc_t rank(pmix_rank_t number) {
    pmix_proc_t proc = me;
    proc.rank = number;
    return proc;
}

static pmix_value_t *get(pmix_proc_t proc, const char *key) {
    pmix_value_t *value;
    expect(PMIX_SUCCESS, PMIx_Get(&proc, key, NULL, 0, &value), key);
    return value;
}

static pmix_value_t *query(char *key, pmix_info_t *qualifiers, size_t count) {
    pmix_query_t question = {(char *[]){key, NULL}, qualifiers, count};
    pmix_info_t *results;
    expect(PMIX_SUCCESS, PMIx_Query_info(&question, 1, &results, &count), key);
    return &results[0].value;
}

static void fence(void) { OK(PMIx_Fence(&job, 1, NULL, 0)); }

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t infos[],
                     size_t count, pmix_info_t *results, size_t results_count,
                     pmix_event_notification_cbfunc_fn_t done, void *data) {
    printf("%u heard %d", me.rank, code);
    for (pmix_info_t *each = infos; each < infos + count; each++) {
        if (!strcmp(each->key, PMIX_EVENT_AFFECTED_PROC)) printf(" of %u", each->value.data.proc->rank);
        if (!strcmp(each->key, "payload"))
            for (size_t i = 0; i < each->value.data.bo.size; i++)
                printf(" %02x", (unsigned char)each->value.data.bo.bytes[i]);
    }
    puts("");
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
    sem_post(&heard);
}

static void listen_for(pmix_status_t code) {
    if (PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL) < 0) exit(1);
}

static void exchange(bool collect) {
    OK(PMIx_Put(PMIX_GLOBAL, "square", &(pmix_value_t){PMIX_UINT32, .data.uint32 = me.rank * me.rank}));
    OK(PMIx_Commit());
    if (collect) OK(PMIx_Fence(&job, 1, LIST(FLAG(PMIX_COLLECT_DATA))));
    unsigned next = (me.rank + 1) % size;
    printf("%u squared is %u\n", next, get(rank(next), "square")->data.uint32);
}

static void collected(void) { exchange(true); }
static void on_demand(void) { exchange(false); }

static void publish(void) {
    pmix_pdata_t wanted = {.key = "port"};
    if (me.rank == size - 1) OK(PMIx_Publish(LIST(TEXT("port", "harbour"))));
    OK(PMIx_Lookup(&wanted, 1, LIST(INFO(PMIX_WAIT, int, PMIX_INT, 0))));
    printf("%s from %u\n", wanted.value.data.string, wanted.proc.rank);
    fence();
    if (me.rank == size - 1) OK(PMIx_Unpublish(NULL, NULL, 0));
    fence();
    expect(PMIX_ERR_NOT_FOUND, PMIx_Lookup(&wanted, 1, NULL, 0), "a lookup after unpublishing");
}

static void meet(pmix_proc_t parent, pmix_proc_t children) {
    OK(PMIx_Connect((pmix_proc_t[]){parent, children}, 2, NULL, 0));
    printf("connected to %u children\n", get(children, PMIX_JOB_SIZE)->data.uint32);
    OK(PMIx_Disconnect((pmix_proc_t[]){children, parent}, 2, NULL, 0));
}

static void spawn(void) {
    pmix_app_t app = {.cmd = program, .argv = (char *[]){program, "child", NULL}, .maxprocs = 2};
    pmix_proc_t children = job;
    if (me.rank != 0) return;
    OK(PMIx_Spawn(NULL, 0, &app, 1, children.nspace));
    meet(me, children);
}

static void child(void) { meet(*get(me, PMIX_PARENT_ID)->data.proc, job); }

static void groups(void) {
    pmix_proc_t ends[] = {rank(0), rank(size - 1)};
    pmix_info_t *results;
    size_t count;
    if (me.rank != 0 && me.rank != size - 1) return;
    OK(PMIx_Group_construct("ends", ends, 2, LIST(FLAG(PMIX_GROUP_ASSIGN_CONTEXT_ID)), &results, &count));
    pmix_value_t *members = query(PMIX_QUERY_GROUP_MEMBERSHIP, LIST(TEXT(PMIX_GROUP_ID, "ends")));
    pmix_value_t *set = query(PMIX_QUERY_PSET_MEMBERSHIP, LIST(TEXT(PMIX_PSET_NAME, "all")));
    printf("group of %zu, set of %zu\n", members->data.darray->size, set->data.darray->size);
    OK(PMIx_Group_destruct("ends", NULL, 0));
}

/* The others register only after the event was raised. */
static void events(void) {
    pmix_info_t payload = INFO("payload", pmix_byte_object_t, PMIX_BYTE_OBJECT, "\0\xff\n", 3);
    if (me.rank == 0) OK(PMIx_Notify_event(OUR_EVENT, &me, PMIX_RANGE_NAMESPACE, &payload, 1, NULL, NULL));
    fence();
    if (me.rank == 0) return;
    listen_for(OUR_EVENT);
    sem_wait(&heard);
}

static void survive(void) {
    listen_for(PMIX_ERR_PROC_ABORTED);
    fence();
    if (me.rank == 0) raise(SIGKILL);
    sem_wait(&heard);
    OK(PMIx_Finalize(NULL, 0));
    exit(0);
}

static void queries(void) {
    if (me.rank != 0) return;
    printf("jobs %d\n", !strcmp(query(PMIX_QUERY_NAMESPACES, NULL, 0)->data.string, me.nspace));
    pmix_value_t *table = query(PMIX_QUERY_PROC_TABLE, LIST(TEXT(PMIX_NSPACE, me.nspace)));
    pmix_proc_info_t *first = table->data.darray->array;
    printf("processes %zu, own pid %d\n", table->data.darray->size, first->pid == getpid());
    printf("neighbours %zu\n", get(job, PMIX_LOCAL_PROCS)->data.darray->size);
    printf("nodes %zu\n", query("pmix.query.allc", NULL, 0)->data.darray->size);
    printf("links %zu\n", query("regatta.qry.traffic", NULL, 0)->data.darray->size);
}

static void coordinates(void) {
    pmix_value_t *value;
    pmix_proc_t last = rank(size - 1);
    if (me.rank != 0) return;
    if (PMIx_Get(&last, PMIX_FABRIC_COORDINATES, NULL, 0, &value) != PMIX_SUCCESS) {
        puts("no coordinates");
        return;
    }
    pmix_coord_t *place = ((pmix_geometry_t *)value->data.darray->array)->coordinates;
    printf("last rank at %u.%u.%u\n", place->coord[0], place->coord[1], place->coord[2]);
}

static void binding(void) {
    printf("%s, %d in its package\n", get(me, PMIX_CPUSET)->data.string, get(me, PMIX_PACKAGE_RANK)->data.uint16);
}

static void queues(void) { puts(query(PMIX_QUERY_QUEUE_LIST, NULL, 0)->data.string); }

static void system_log(void) { OK(PMIx_Log(LIST(TEXT(PMIX_LOG_GLOBAL_SYSLOG, "to the system")), NULL, 0)); }

static void logging(void) {
    if (me.rank != size - 1) return;
    OK(PMIx_Log(LIST(TEXT(PMIX_LOG_STDERR, "to the user")), NULL, 0));
    OK(PMIx_Log(LIST(TEXT(PMIX_LOG_JOB_RECORD, "to the record")), NULL, 0));
}

static void on_signal(int number) { sem_post(&heard); }

static void control(void) {
    pmix_info_t *results;
    size_t count;
    signal(SIGUSR1, on_signal);
    listen_for(PMIX_JCTRL_CHECKPOINT);
    fence();
    pmix_proc_t last = rank(size - 1);
    if (me.rank == 0) {
        OK(PMIx_Job_control(&last, 1, LIST(INFO(PMIX_JOB_CTRL_SIGNAL, int, PMIX_INT, SIGUSR1)), &results, &count));
        OK(PMIx_Job_control(&last, 1, LIST(TEXT(PMIX_JOB_CTRL_CHECKPOINT, "now")), &results, &count));
    }
    for (int left = me.rank == last.rank ? 2 : 0; left;) left -= !sem_wait(&heard);
}

static void heartbeat(void) {
    pmix_info_t what = FLAG(PMIX_MONITOR_HEARTBEAT), *results;
    size_t count;
    listen_for(PMIX_MONITOR_HEARTBEAT_ALERT);
    if (me.rank == size - 1)
        OK(PMIx_Process_monitor(&what, PMIX_MONITOR_HEARTBEAT_ALERT,
                                LIST(INFO(PMIX_MONITOR_HEARTBEAT_TIME, uint32_t, PMIX_UINT32, 1),
                                     FLAG(PMIX_MONITOR_APP_CONTROL)),
                                &results, &count));
    sem_wait(&heard);
}

static void attributes(void) {
    pmix_info_t *results;
    size_t count;
    OK(PMIx_Fence(&job, 1, LIST(FLAG("nobody.serves.this"))));
    expect(PMIX_ERR_NOT_SUPPORTED, PMIx_Fence(&job, 1, LIST(required(FLAG("nobody.serves.this")))), "a fence");
    pmix_info_t one_node = INFO(PMIX_ALLOC_NUM_NODES, uint64_t, PMIX_UINT64, 1);
    expect(PMIX_ERR_NOT_SUPPORTED, PMIx_Allocation_request(PMIX_ALLOC_EXTEND, &one_node, 1, &results, &count),
           "growing with no scheduler");
    puts("refused");
}

static void endpoints(void) {
    pmix_endpoint_t *next = get(rank((me.rank + 1) % size), PMIX_FABRIC_ENDPT)->data.darray->array;
    printf("%.*s\n", (int)next->endpt.size, next->endpt.bytes);
}

/* Attaches to the launcher with this pid, lists its ranks and releases them. */
static int debug(pid_t launcher) {
    OK(PMIx_tool_init(&me, LIST(INFO(PMIX_SERVER_PIDINFO, pid_t, PMIX_PID, launcher))));
    char *name = query(PMIX_QUERY_NAMESPACES, NULL, 0)->data.string;
    pmix_value_t *table = query(PMIX_QUERY_PROC_TABLE, LIST(TEXT(PMIX_NSPACE, name)));
    printf("%zu ranks held\n", table->data.darray->size);
    OK(PMIx_Notify_event(PMIX_DEBUGGER_RELEASE, &me, PMIX_RANGE_GLOBAL, LIST(FLAG(PMIX_EVENT_NON_DEFAULT)), NULL, NULL));
    PMIx_Query_info(&(pmix_query_t){(char *[]){PMIX_QUERY_NUM_PSETS, NULL}}, 1, &(pmix_info_t *){0}, &(size_t){0});
    return PMIx_tool_finalize();
}

static void on_output(size_t handler, pmix_iof_channel_t channel, pmix_proc_t *source,
                      pmix_byte_object_t *output, pmix_info_t infos[], size_t count) {
    printf("rank %u printed %.*s", source->rank, (int)output->size, output->bytes);
    sem_post(&heard);
}

/* Without a callback, libpmix waits for ever after a push. */
static void on_pushed(pmix_status_t status, void *unused) { OK(status); }

/* Writes to the input of a launcher's job, and waits to be sent its output. */
static int converse(pid_t launcher) {
    sem_init(&heard, 0, 0);
    OK(PMIx_tool_init(&me, LIST(INFO(PMIX_SERVER_PIDINFO, pid_t, PMIX_PID, launcher))));
    PMIX_LOAD_PROCID(&job, query(PMIX_QUERY_NAMESPACES, NULL, 0)->data.string, PMIX_RANK_WILDCARD);
    printf("status %d\n", query(PMIX_QUERY_JOB_STATUS, LIST(TEXT(PMIX_NSPACE, job.nspace)))->data.status);
    if (PMIx_IOF_pull(&job, 1, NULL, 0, PMIX_FWD_STDOUT_CHANNEL, on_output, NULL, NULL) < 0) return 1;
    OK(PMIx_IOF_push(&job, 1, &(pmix_byte_object_t){"hello\n", 6}, NULL, 0, on_pushed, NULL));
    sem_wait(&heard);
    return PMIx_tool_finalize();
}

int main(int argc, char **argv) {
#define SERVICE(name) {#name, name}
    struct { const char *name; void (*use)(void); } services[] = {
        SERVICE(collected), SERVICE(on_demand), SERVICE(publish),   SERVICE(spawn),      SERVICE(child),
        SERVICE(groups),    SERVICE(events),    SERVICE(survive),   SERVICE(queries),    SERVICE(logging),
        SERVICE(control),   SERVICE(heartbeat), SERVICE(endpoints), SERVICE(attributes), SERVICE(queues),
        SERVICE(system_log), SERVICE(coordinates), SERVICE(binding),
    };
    setlinebuf(stdout);
    program = argv[0];
    if (!strcmp(argv[1], "debug")) return debug(atoi(argv[2]));
    if (!strcmp(argv[1], "converse")) return converse(atoi(argv[2]));
    if (!strcmp(argv[1], "version")) return puts(PMIx_Get_version()) < 0;
    sem_init(&heard, 0, 0);
    OK(PMIx_Init(&me, NULL, 0));
    job = rank(PMIX_RANK_WILDCARD);
    size = get(job, PMIX_JOB_SIZE)->data.uint32;
    for (size_t i = 0; i < sizeof services / sizeof *services; i++)
        if (!strcmp(argv[1], services[i].name)) services[i].use();
    fence();
    return PMIx_Finalize(NULL, 0);
}
