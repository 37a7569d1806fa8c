/* What goes to user space one by one: CPU samples and MPI calls. */
#pragma once
#include "hooks.h"

SEC("perf_event")
int sample_stack(void *context)
{
	struct thread *thread = current_thread(0);
	u64 job = config.sample_jobs ? current_job() : 0;
	u64 account = thread && wants(thread, WANT_SAMPLES) ? thread->account : 0, kernel_frame;

	if (!job && !account)
		return 0;

	struct sample *sample = bpf_ringbuf_reserve(&stream, sizeof(*sample), 0);

	if (!sample) {
		dropped(DROP_SAMPLE);
		return 0;
	}

	long bytes = bpf_get_stack(context, sample->frames, sizeof(sample->frames), USER_STACK);

	sample->event = SAMPLE;
	sample->pid = visible_pid();
	sample->job = job;
	sample->account = account;
	sample->in_kernel = bpf_get_stack(context, &kernel_frame, sizeof(kernel_frame), 0) > 0;
	sample->depth = bytes > 0 ? bytes / sizeof(u64) : 0;
	bpf_ringbuf_submit(sample, NO_WAKEUP);
	return 0;
}

/* Probes on MPI functions need Linux 6.6, which has no use for the portable programs. */
#ifndef PORTABLE

/*
 * Stops a traced process that maps an MPI library, until user space has put probes in that process
 * alone. Probes on the file would also trap in every other job that uses it.
 */
SEC("tp_btf/sys_exit")
int span_library(u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (current_syscall(SYSCALL_NUMBER(regs, DIRECTLY))->form != MAP || (s64)args[1] < 0)
		return 0;

	struct arguments arguments = { SYSCALL_ARGS(regs, DIRECTLY) };
	struct thread *thread = current_thread(0);
	int fd = arguments.at[4];
	u64 name = 0;

	if (!(arguments.at[2] & PROT_EXEC) || !thread || !wants(thread, WANT_SPANS))
		return 0;
	bpf_probe_read_kernel(&name, 6, BPF_CORE_READ((struct file *)file_at(fd), f_path.dentry, d_name.name));
	if (name == 0x69706d62696c /* "libmpi" */ && !notify(LIBRARY_MAPPED, thread->account, fd, 0))
		dropped(DROP_SPAN);
	return 0;
}

/* What user space knows of a probed function. Arguments are numbered from 1; 0 means none. */
union cookie {
	u64 bits;
	struct { u16 function; u8 count, datatype, file, opens, closes, open_mpi; };
};

/* The outermost MPI call that a thread is in. The calls that the library makes itself are not spans. */
struct open_call { u64 stack, started, file, name; s64 bytes; union cookie cookie; };
TABLE(open_calls, TASK_STORAGE, NO_PREALLOC, 0, int, struct open_call);

/* Open MPI's handles point to a struct with the size; MPICH's predefined ones hold it. */
static __always_inline s64 size_of_datatype(u64 handle, bool open_mpi)
{
	s64 size = -1;

	if (open_mpi)
		return bpf_probe_read_user(&size, sizeof(size), (void *)handle + 24) ? -1 : size;
	return (u32)handle >> 24 == 0x4c ? handle >> 8 & 0xff : -1;
}

SEC("uprobe.multi")
int span_enter(struct pt_regs *regs)
{
	struct open_call *call = bpf_task_storage_get(&open_calls, bpf_get_current_task_btf(), 0, CREATE);
	union cookie cookie = { bpf_get_attach_cookie(regs) };
	u64 given[6] = CALL_ARGS(regs), arg[8] = {};

	if (!call || (call->started && regs->sp < call->stack))
		return 0;
	__builtin_memcpy(arg + 1, given, sizeof(given));

	s64 size = cookie.count ? size_of_datatype(arg[cookie.datatype & 7], cookie.open_mpi) : -1;

	call->stack = regs->sp;
	call->cookie = cookie;
	call->bytes = size < 0 ? -1 : size * (int)arg[cookie.count & 7];
	call->file = arg[cookie.file & 7];
	call->name = cookie.opens ? arg[2] : 0;
	/* MPI_File_close is given the handle's address, and clears it. */
	if (cookie.closes)
		bpf_probe_read_user(&call->file, sizeof(call->file), (void *)call->file);
	call->started = bpf_ktime_get_ns();
	return 0;
}

SEC("uretprobe.multi")
int span_leave(struct pt_regs *regs)
{
	struct open_call *call = bpf_task_storage_get(&open_calls, bpf_get_current_task_btf(), 0, 0);
	struct thread *thread = current_thread(0);

	if (!call || !thread || !call->started || regs->sp < call->stack)
		return 0;

	struct span span = {
		.event = SPAN,
		.pid = visible_pid(),
		.account = thread->account,
		.started = call->started,
		.ended = bpf_ktime_get_ns(),
		.bytes = call->bytes,
		.file = call->file,
		.function = call->cookie.function,
	};
	u64 length = __builtin_offsetof(struct span, name);

	call->started = 0;
	if (call->name) {
		bpf_probe_read_user(&span.file, sizeof(span.file), (void *)call->file);
		bpf_probe_read_user_str(span.name, sizeof(span.name), (void *)call->name);
		length = sizeof(span);
	}
	if (bpf_ringbuf_output(&stream, &span, length, NO_WAKEUP))
		dropped(DROP_SPAN);
	return 0;
}

#endif
