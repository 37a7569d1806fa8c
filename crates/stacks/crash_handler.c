/*
 * Preloaded into a rank, to let its agent read its stack just before a fault ends it.
 *
 * It stands in for the default action of the fatal signals, and for nothing else. The program and
 * its libraries are told that the default is in place, so they install their own handlers as they
 * always do. When one of those restores the default and raises the signal again, this runs. It then
 * lets the signal end the process, with a core file if that is due.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <ucontext.h>
#include <unistd.h>

/* The names of this library and of the agent's socket beside it; src/crash.rs has the same. */
#define LIBRARY "/regatta-crash.so"
#define SOCKET "/crash"
#define PATIENCE_S 5

/* glibc's own name for sigaction, which this library replaces. */
int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

static const int fatal_signals[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT };
static struct sockaddr_un agent = { AF_UNIX };
/* Lets the handler run after the first thread has overflowed its stack. */
static char spare_stack[64 << 10];

struct report { uint64_t signal, thread, registers[34]; };

/* Sends the registers, and waits while the agent reads the stack. Other preloads see none of this. */
static void tell_agent(int number, const ucontext_t *context)
{
	struct report report = { number, syscall(SYS_gettid) };
	struct pollfd line = { syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), POLLIN };

#ifdef __x86_64__
	memcpy(report.registers, context->uc_mcontext.gregs, sizeof(context->uc_mcontext.gregs));
#else
	memcpy(report.registers, context->uc_mcontext.regs, sizeof(report.registers));
#endif
	if (syscall(SYS_connect, line.fd, &agent, sizeof(agent)) == 0 &&
	    syscall(SYS_write, line.fd, &report, sizeof(report)) == sizeof(report))
		syscall(SYS_ppoll, &line, 1, &(struct timespec){ PATIENCE_S }, NULL, 0);
}

static void on_fatal_signal(int number, siginfo_t *details, void *interrupted)
{
	ucontext_t *context = interrupted;

	tell_agent(number, context);
	__sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	/* Once this returns, the same signal comes again, before any that has arrived meanwhile. */
	memset(&context->uc_sigmask, 0xff, sizeof(uint64_t));
	sigdelset(&context->uc_sigmask, number);
	if (syscall(SYS_rt_tgsigqueueinfo, syscall(SYS_getpid), syscall(SYS_gettid), number, details))
		raise(number);
}

static bool is_caught(int number)
{
	for (size_t i = 0; i < sizeof(fatal_signals) / sizeof(*fatal_signals); i++)
		if (number == fatal_signals[i])
			return agent.sun_path[0];
	return false;
}

static int change_action(int number, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction stand_in = { .sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK };

	sigfillset(&stand_in.sa_mask);
	if (action && action->sa_handler == SIG_DFL && is_caught(number))
		action = &stand_in;
	if (__sigaction(number, action, old))
		return -1;
	if (old && old->sa_sigaction == on_fatal_signal)
		*old = (struct sigaction){ .sa_handler = SIG_DFL };
	return 0;
}

int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	return change_action(number, action, old);
}

sighandler_t signal(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART }, old;

	/* This is glibc's other name for signal. */
	if (!is_caught(number))
		return ssignal(number, handler);
	return change_action(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

/*
 * Takes this library out of LD_PRELOAD, so that the rank has the environment that it would have
 * had, and nothing that it starts is affected. The library's path tells where the agent listens.
 */
static void leave_environment(char **variables)
{
	while (*variables && strncmp(*variables, "LD_PRELOAD=", strlen("LD_PRELOAD=")))
		variables++;

	char *list = *variables ? *variables + strlen("LD_PRELOAD=") : "";
	char *name = strstr(list, LIBRARY), *start = name;

	if (!name)
		return;
	while (start > list && start[-1] != ':')
		start--;
	if (name - start + sizeof(SOCKET) <= sizeof(agent.sun_path))
		strcpy(mempcpy(agent.sun_path, start, name - start), SOCKET);

	char *rest = name + strlen(LIBRARY), *end = rest + strlen(rest);

	if (*rest)
		rest++;
	else if (start > list)
		start--;
	memmove(start, rest, end - rest);
	memset(start + (end - rest), 0, rest - start);
	for (bool is_empty = !*list; is_empty && *variables; variables++)
		variables[0] = variables[1];
}

__attribute__((constructor)) static void start(int argc, char **argv, char **variables)
{
	stack_t stack;

	leave_environment(environ ?: variables);
	if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
		sigaltstack(&(stack_t){ .ss_sp = spare_stack, .ss_size = sizeof(spare_stack) }, NULL);
	for (size_t i = 0; i < sizeof(fatal_signals) / sizeof(*fatal_signals); i++) {
		struct sigaction present;

		if (__sigaction(fatal_signals[i], NULL, &present) == 0 && present.sa_handler == SIG_DFL)
			change_action(fatal_signals[i], &present, NULL);
	}
}
