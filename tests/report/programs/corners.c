/*
 * Uses MPI in a way that a recorder can miss or break. Every rank makes 5 barriers, and prints "ran".
 * Usage: corners plain|optional|callback|coroutines|session|persistent|helper-thread
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#pragma weak MPI_Bcast_c
#if MPI_VERSION < 4
int MPI_Bcast_c(void *, MPI_Count, MPI_Datatype, int, MPI_Comm);
#endif

static int numbers[1000], sums[1000];

static int barriers(MPI_Comm comm)
{
	for (int i = 0; i < 5; i++)
		MPI_Barrier(comm);
	return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state)
{
	return barriers(MPI_COMM_WORLD);
}

static ucontext_t first, second;
static int switches = 2;

static int query(void *state, MPI_Status *status)
{
	if (switches > 0)
		--switches ? swapcontext(&first, &second) : swapcontext(&second, &first);
	return MPI_SUCCESS;
}

static int release(void *state)
{
	return MPI_SUCCESS;
}

static int cancel(void *state, int is_complete)
{
	return MPI_SUCCESS;
}

static void wait_once(void)
{
	MPI_Request request;

	MPI_Grequest_start(query, release, cancel, NULL, &request);
	MPI_Grequest_complete(request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Two coroutines are inside MPI_Wait at once, and the first to enter is the first to leave. */
static void coroutines(void)
{
	static char stack[1 << 20];

	getcontext(&second);
	second.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	second.uc_link = &first;
	makecontext(&second, wait_once, 0);
	wait_once();
	swapcontext(&first, &second);
}

static void *receive(void *unused)
{
	MPI_Recv(sums, 1, MPI_INT, 1, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return unused;
}

/* Both ranks compute for 0.4 s, while a second thread of rank 0 waits for rank 1. */
static void helper_thread(int rank)
{
	struct timespec start, now;
	pthread_t thread;

	if (rank == 0)
		pthread_create(&thread, NULL, receive, NULL);
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	while (now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) / 1e9 < 0.4);
	if (rank == 0)
		pthread_join(thread, NULL);
	else
		MPI_Send(numbers, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

#if MPI_VERSION >= 4
static int session(void)
{
	MPI_Session session;
	MPI_Group group;
	MPI_Comm comm;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, "corners", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	barriers(comm);
	puts("ran");
	MPI_Group_free(&group);
	MPI_Comm_free(&comm);
	return MPI_Session_finalize(&session);
}

/* Three allreduces of 4000 bytes. */
static void persistent(void)
{
	MPI_Request request;

	MPI_Allreduce_init(numbers, sums, 1000, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
	for (int i = 0; i < 3; i++) {
		MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	MPI_Request_free(&request);
}
#endif

int main(int argc, char **argv)
{
	int rank, key, level;

#if MPI_VERSION >= 4
	if (strcmp(argv[1], "session") == 0)
		return session();
#endif
	MPI_Init_thread(NULL, NULL, strcmp(argv[1], "helper-thread") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#if MPI_VERSION >= 4
	if (strcmp(argv[1], "persistent") == 0)
		persistent();
#endif
	if (strcmp(argv[1], "optional") == 0 && MPI_Bcast_c)
		MPI_Bcast_c(numbers, 1, MPI_INT, 0, MPI_COMM_WORLD);
	if (strcmp(argv[1], "coroutines") == 0)
		coroutines();
	if (strcmp(argv[1], "helper-thread") == 0)
		helper_thread(rank);
	if (strcmp(argv[1], "callback") == 0) {
		MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
		MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
	} else {
		barriers(MPI_COMM_WORLD);
	}
	puts("ran");
	return MPI_Finalize();
}
