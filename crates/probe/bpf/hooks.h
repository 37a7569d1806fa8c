/*
 * The two hook sets. The system-call set loads almost anywhere, but runs for every system call of
 * the node. The VFS set runs only for file calls, and sees where a path walk really ended.
 */
#pragma once
#include "async.h"
#include "lookups.h"

struct arguments { u64 at[5]; };

static __always_inline int count_open(struct call *call, int folder, u64 path)
{
	if (call->result >= 0)
		return count_opened(call, file_at(call->result));
	return count_path(call, OPEN, folder, path, false);
}

/* The time of a copy is charged once, to its writing side. */
static __always_inline int count_copy(struct call *call, int from, int to)
{
	count_file(call, WRITE, file_at(to));
	call->started = 0;
	return count_file(call, READ, file_at(from));
}

static __always_inline int count_syscall(enum shape shape, const struct arguments *args, s64 result)
{
	const u64 *arg = args->at;
	struct call call = {};

	if (shape == WRITE_FD && result == 1)
		present_ticket(file_at(arg[0]));
	if (!begin(&call, result))
		return 0;
	switch (shape) {
	case READ_FD: return count_file(&call, READ, file_at(arg[0]));
	case WRITE_FD: return count_file(&call, WRITE, file_at(arg[0]));
	case SYNC_FD: return count_file(&call, SYNC, file_at(arg[0]));
	case STAT_FD: return count_file(&call, STAT, file_at(arg[0]));
	case OPEN_PATH: return count_open(&call, AT_FDCWD, arg[0]);
	case OPEN_AT: return count_open(&call, arg[0], arg[1]);
	case STAT_PATH: return count_path(&call, STAT, AT_FDCWD, arg[0], false);
	case STAT_AT: return count_path(&call, STAT, arg[0], arg[1], false);
	case MKDIR_PATH: return count_path(&call, MKDIR, AT_FDCWD, arg[0], false);
	case MKDIR_AT: return count_path(&call, MKDIR, arg[0], arg[1], false);
	case UNLINK_PATH: return count_path(&call, UNLINK, AT_FDCWD, arg[0], false);
	case UNLINK_AT: return count_path(&call, UNLINK, arg[0], arg[1], false);
	case SENDFILE: return count_copy(&call, arg[1], arg[0]);
	case SPLICE: return count_copy(&call, arg[0], arg[2]);
	case AIO_SUBMIT: return count_aio(&call, arg[2], result);
	case AIO_REAP: return count_aio(0, arg[3], result);
	default: return 0;
	}
}

static __always_inline enum shape shape_of(u64 number)
{
	barrier_var(number);
	if (number >= SYSCALLS)
		return IGNORED;
	return IS_32_BIT(current()) ? config.shapes_32[number] : config.shapes[number];
}

SEC("tp_btf/sys_enter")
int syscall_timer(u64 *args)
{
	enum shape shape = shape_of(args[1]);

	return shape != IGNORED && shape < AIO_REAP ? start_clock() : 0;
}

SEC("tp_btf/sys_exit")
int syscall_exit(u64 *args)
{
	struct pt_regs *regs = (void *)args[0];
	enum shape shape = shape_of(SYSCALL_NUMBER(regs));

	if (shape == IGNORED || shape >= MAP)
		return 0;

	struct arguments arguments = { SYSCALL_ARGS(regs) };

	if (IS_32_BIT(current()))
		arguments = (struct arguments){ SYSCALL_ARGS_32(regs) };
	return count_syscall(shape, &arguments, args[1]);
}

/* The loader leaves out each program of the VFS set whose function the kernel lacks. */
#define HOOK(name, function, body)                                   \
	SEC("fentry/" function) int vfs_timer_##name(u64 *args)      \
	{                                                            \
		return start_clock();                                \
	}                                                            \
	SEC("fexit/" function) int vfs_##name(u64 *args)             \
	{                                                            \
		return body;                                         \
	}

/* Copies an argument, because the verifier lets only an untyped address be passed on. */
static __noinline u64 untyped(const void *address)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

static __always_inline int count_transfer(enum op op, u64 *args, s64 result)
{
	struct call call = {};
	u64 file = untyped(args);

	if (op == WRITE && result == 1)
		present_ticket(file);
	return begin(&call, result) ? count_file(&call, op, file) : 0;
}

HOOK(read, "vfs_read", count_transfer(READ, args, args[4]))
HOOK(write, "vfs_write", count_transfer(WRITE, args, args[4]))
HOOK(readv, "vfs_readv", count_transfer(READ, args, args[5]))
HOOK(writev, "vfs_writev", count_transfer(WRITE, args, args[5]))

/*
 * The arguments are a folder's descriptor, a `struct filename` and the flags. They are read one by
 * one, since with a path on the stack Linux 6.1 has no room for a copy of them all.
 */
static __always_inline int count_vfs_open(u64 *args)
{
	struct call call = {};
	s64 file = untyped(args + 3);
	bool executes = (u32)untyped(&((struct open_flags *)untyped(args + 2))->open_flag) & FMODE_EXEC;
	bool failed = file < 0 && file >= -MAX_ERRNO;

	if (!begin(&call, failed ? file : 0) || executes)
		return 0;
	if (!failed)
		return count_opened(&call, file);
	/* The text is the first member, whatever that is called. */
	return count_path(&call, OPEN, args[0], untyped((void *)untyped(args + 1)), true);
}

HOOK(filp_open, "do_filp_open", count_vfs_open(args))
HOOK(file_open, "do_file_open", count_vfs_open(args))

/*
 * Below these calls, the VFS functions change their arguments between kernels, are inlined, or miss
 * failures. Their entry points do none of that.
 */
static __always_inline int count_wrapper(enum shape shape, u64 *args)
{
	struct arguments arguments = { SYSCALL_ARGS((struct pt_regs *)args[0]) };

	return count_syscall(shape, &arguments, args[1]);
}

#define ENTRY(name, shape) HOOK(sys_##name, WRAPPER(name), count_wrapper(shape, args))

ENTRY(fsync, SYNC_FD)
ENTRY(fdatasync, SYNC_FD)
ENTRY(newfstat, STAT_FD)
ENTRY(newstat, STAT_PATH)
ENTRY(newlstat, STAT_PATH)
ENTRY(access, STAT_PATH)
ENTRY(newfstatat, STAT_AT)
ENTRY(statx, STAT_AT)
ENTRY(faccessat, STAT_AT)
ENTRY(faccessat2, STAT_AT)
ENTRY(mkdir, MKDIR_PATH)
ENTRY(mkdirat, MKDIR_AT)
ENTRY(unlink, UNLINK_PATH)
ENTRY(rmdir, UNLINK_PATH)
ENTRY(unlinkat, UNLINK_AT)
ENTRY(sendfile64, SENDFILE)
ENTRY(splice, SPLICE)
ENTRY(copy_file_range, SPLICE)
ENTRY(io_submit, AIO_SUBMIT)
ENTRY(io_getevents, AIO_REAP)
ENTRY(io_pgetevents, AIO_REAP)

/* Notes the mount that a path walk has reached, for the call that is about to return. */
static __always_inline int note_walk(struct nameidata *walk)
{
	u64 vfsmount = (u64)BPF_CORE_READ(walk, path.mnt);
	struct thread *thread = vfsmount ? watched_thread(true) : 0;

	if (thread)
		thread->walked = vfsmount;
	return 0;
}

SEC("fentry/complete_walk")
int vfs_walk_done(u64 *args)
{
	return note_walk((void *)args[0]);
}

SEC("fentry/terminate_walk")
int vfs_walk_ended(u64 *args)
{
	return note_walk((void *)args[0]);
}
