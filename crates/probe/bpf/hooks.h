/*
 * The two hook sets. The system-call set loads almost anywhere, but runs for every system call of
 * the node. The VFS set runs only for file calls, and sees where a path walk really ended.
 */
#pragma once
#include "async.h"
#include "lookups.h"

struct arguments { u64 at[5]; };

typedef const volatile struct syscall syscall_t;

/* What a system call does, by its number. The last number is no call's, and stands for all beyond. */
static __always_inline syscall_t *syscall_numbered(u64 number, bool is_32_bit)
{
	barrier_var(number);
	if (number >= SYSCALLS)
		return &config.syscalls[SYSCALLS - 1];
	return is_32_bit ? &config.syscalls_32[number] : &config.syscalls[number];
}

static __always_inline bool runs_32_bit(void)
{
	return CURRENT_OWN(THREAD_FLAGS) & FLAG_32_BIT;
}

static __always_inline syscall_t *current_syscall(u64 number)
{
	return syscall_numbered(number, runs_32_bit());
}

/* Whether an fcntl command gets or sets a lock: a classic one, one of 64-bit offsets, or an open file's. */
static __always_inline bool is_lock_command(u32 command)
{
	return command - 5 <= 2 || command - 12 <= 2 || command - 36 <= 2;
}

static __always_inline struct named_path path_named(enum form form, syscall_t *syscall, const u64 *arg)
{
	u8 links = syscall->links, answer = syscall->answer;
	u64 flags = links == 2 ? arg[2] : links == 3 ? arg[3] : links == 4 ? arg[4] : 0;

	return (struct named_path){
		.text = form == ON_PATH ? arg[0] : arg[1],
		.answer = answer == STATX_ANSWER ? arg[4] : form == ON_PATH ? arg[1] : arg[2],
		.use.folder = form == ON_PATH ? AT_FDCWD : arg[0],
		.use.op = syscall->op,
		.use.answer_kind = answer,
		.use.follows_last = links != NEVER_FOLLOWS && !(flags & AT_SYMLINK_NOFOLLOW),
	};
}

/*
 * Each kind of call has a function of its own, so that one kind's variables take no room on the
 * stack of another.
 */
__noinline int count_on_descriptor(u32 op, int fd, s64 result)
{
	struct call call = {};

	if (op == WRITE && result == 1)
		join_account(file_at(fd));
	return begin(&call, result) ? count_file(&call, op, file_at(fd)) : 0;
}

/* The time of a copy is charged once, to its writing side. */
__noinline int count_copy(int from, int to, s64 result)
{
	struct call call = {};

	if (!begin(&call, result))
		return 0;
	count_file(&call, WRITE, file_at(to));
	call.started = 0;
	return count_file(&call, READ, file_at(from));
}

/* When the call that is returning began, 0 if it was not timed, or -1 if it is nobody's. */
__noinline s64 take_start(void)
{
	struct call call = {};

	return begin(&call, 0) ? call.started : -1;
}

static __always_inline int count_syscall(enum form form, syscall_t *syscall, const u64 *arg, s64 result, bool is_vfs)
{
	switch (form) {
	case FCNTL:
		return is_lock_command(arg[1]) ? count_on_descriptor(LOCK, arg[0], result) : 0;
	case ON_FD:
		return count_on_descriptor(syscall->op, arg[0], result);
	case ON_PATH:
	case ON_PATH_AT:
		if (!is_vfs && syscall->op == OPEN && result >= 0)
			return count_opened(file_at(result));

		struct named_path path = path_named(form, syscall, arg);

		/* The recorder asks this of each file that is opened. No file system hears of it. */
		if (path.use.answer_kind == STATX_ANSWER && (u32)arg[2] == STATX_OF_CACHED_FILE)
			return take_start();
		if (is_vfs)
			return count_walked_path(path.text, path.use.bits, result);
		return count_unwalked_path(path.text, path.answer, path.use.bits, result);
	case SENDFILE:
		return count_copy(arg[1], arg[0], result);
	case SPLICE:
		return count_copy(arg[0], arg[2], result);
	case AIO_SUBMIT:
	case AIO_REAP:;
		s64 started = take_start();

		return started < 0 ? 0 : count_aio(form, form == AIO_SUBMIT ? arg[2] : arg[3], result, started);
	default:
		return 0;
	}
}

/* Locks are not timed, since they may wait for another process; nor is reaping, which waits by design. */
static __always_inline int time_syscall(enum form form, syscall_t *syscall, struct pt_regs *regs, bool is_32_bit)
{
	u64 path = 0;

	if (form == IGNORED || form >= AIO_REAP || syscall->op == LOCK)
		return 0;
	if (form == ON_PATH || form == ON_PATH_AT) {
		struct arguments arguments = { SYSCALL_ARGS(regs, DIRECTLY) };

		if (is_32_bit)
			arguments = (struct arguments){ SYSCALL_ARGS_32(regs, DIRECTLY) };
		path = form == ON_PATH ? arguments.at[0] : arguments.at[1];
	}
	return start_clock(path);
}

SEC("tp_btf/sys_enter")
int syscall_timer(u64 *args)
{
	bool is_32_bit = runs_32_bit();
	syscall_t *syscall = syscall_numbered(args[1], is_32_bit);

	return time_syscall(syscall->form, syscall, (void *)args[0], is_32_bit);
}

SEC("tp_btf/sys_exit")
int syscall_exit(u64 *args)
{
	struct pt_regs *regs = (void *)args[0];
	bool is_32_bit = runs_32_bit();
	syscall_t *syscall = syscall_numbered(SYSCALL_NUMBER(regs, DIRECTLY), is_32_bit);
	enum form form = syscall->form;

	if (form == IGNORED || form >= MAP)
		return 0;

	struct arguments arguments = { SYSCALL_ARGS(regs, DIRECTLY) };

	if (is_32_bit)
		arguments = (struct arguments){ SYSCALL_ARGS_32(regs, DIRECTLY) };
	count_syscall(form, syscall, arguments.at, args[1], false);
	return 0;
}

/* The loader leaves out each program of the VFS set whose function the kernel lacks. */
#define HOOK(name, function, on_entry, on_return)               \
	SEC("fentry/" function) int vfs_timer_##name(u64 *args) \
	{                                                       \
		return on_entry;                                \
	}                                                       \
	SEC("fexit/" function) int vfs_##name(u64 *args)        \
	{                                                       \
		on_return;                                      \
		return 0;                                       \
	}

static __always_inline int count_transfer(enum op op, u64 *args)
{
	struct call call = {};
	u64 file = untyped(args);
	s64 result = args[4];

	if (op == WRITE && result == 1)
		join_account(file);
	return begin(&call, result) ? count_file(&call, op, file) : 0;
}

HOOK(read, "vfs_read", start_clock(0), count_transfer(READ, args))
HOOK(write, "vfs_write", start_clock(0), count_transfer(WRITE, args))

/* The arguments are a folder's descriptor, a `struct filename` and the flags. */
static __always_inline int count_vfs_open(u64 *args)
{
	s64 file = untyped(args + 3);
	bool executes = (u32)untyped(&((struct open_flags *)untyped(args + 2))->open_flag) & FMODE_EXEC;
	union path_use use = {};

	if (executes)
		return take_start();
	if (file >= 0 || file < -MAX_ERRNO)
		return count_opened(file);
	use.folder = args[0];
	use.op = OPEN;
	use.follows_last = true;
	/* The text is the first member, whatever that is called. */
	return count_walked_path(untyped((void *)untyped(args + 1)), use.bits, file);
}

HOOK(filp_open, "do_filp_open", start_clock(0), count_vfs_open(args))
HOOK(file_open, "do_file_open", start_clock(0), count_vfs_open(args))

/*
 * Below the other calls, the VFS functions change their arguments between kernels, are inlined, or
 * miss failures. Their entry points do none of that. Each program is given its form, so that it
 * holds only the code that it needs.
 */
#ifdef PORTABLE
/* Some kernels do not say what an entry point's argument points to. */
#define ENTRY_REGISTERS(args) ((struct pt_regs *)untyped(args))
#else
#define ENTRY_REGISTERS(args) ((struct pt_regs *)args[0])
#endif

static __always_inline int time_entry_point(enum form form, u64 *args)
{
	struct pt_regs *regs = ENTRY_REGISTERS(args);
	struct arguments arguments = { SYSCALL_ARGS(regs, THROUGH) };

	return start_clock(form == ON_PATH ? arguments.at[0] : form == ON_PATH_AT ? arguments.at[1] : 0);
}

static __always_inline int count_entry_point(enum form form, u64 *args)
{
	struct pt_regs *regs = ENTRY_REGISTERS(args);
	struct arguments arguments = { SYSCALL_ARGS(regs, THROUGH) };

	return count_syscall(form, current_syscall(SYSCALL_NUMBER(regs, THROUGH)), arguments.at, args[1], true);
}

#define ENTRY(name, form) HOOK(sys_##name, WRAPPER(name), time_entry_point(form, args), count_entry_point(form, args))
#define UNTIMED_ENTRY(name, form)                                 \
	SEC("fexit/" WRAPPER(name)) int vfs_sys_##name(u64 *args) \
	{                                                         \
		count_entry_point(form, args);                    \
		return 0;                                         \
	}

ENTRY(readv, ON_FD)
ENTRY(preadv, ON_FD)
ENTRY(preadv2, ON_FD)
ENTRY(writev, ON_FD)
ENTRY(pwritev, ON_FD)
ENTRY(pwritev2, ON_FD)
ENTRY(fsync, ON_FD)
ENTRY(fdatasync, ON_FD)
ENTRY(newfstat, ON_FD)
ENTRY(getdents, ON_FD)
ENTRY(getdents64, ON_FD)
ENTRY(fchmod, ON_FD)
ENTRY(fchown, ON_FD)
ENTRY(ftruncate, ON_FD)
ENTRY(newstat, ON_PATH)
ENTRY(newlstat, ON_PATH)
ENTRY(access, ON_PATH)
ENTRY(mkdir, ON_PATH)
ENTRY(unlink, ON_PATH)
ENTRY(rmdir, ON_PATH)
ENTRY(rename, ON_PATH)
ENTRY(chmod, ON_PATH)
ENTRY(chown, ON_PATH)
ENTRY(lchown, ON_PATH)
ENTRY(utime, ON_PATH)
ENTRY(utimes, ON_PATH)
ENTRY(truncate, ON_PATH)
ENTRY(readlink, ON_PATH)
ENTRY(newfstatat, ON_PATH_AT)
ENTRY(statx, ON_PATH_AT)
ENTRY(faccessat, ON_PATH_AT)
ENTRY(faccessat2, ON_PATH_AT)
ENTRY(mkdirat, ON_PATH_AT)
ENTRY(unlinkat, ON_PATH_AT)
ENTRY(renameat, ON_PATH_AT)
ENTRY(renameat2, ON_PATH_AT)
ENTRY(fchmodat, ON_PATH_AT)
ENTRY(fchmodat2, ON_PATH_AT)
ENTRY(fchownat, ON_PATH_AT)
ENTRY(futimesat, ON_PATH_AT)
ENTRY(utimensat, ON_PATH_AT)
ENTRY(readlinkat, ON_PATH_AT)
ENTRY(sendfile64, SENDFILE)
ENTRY(splice, SPLICE)
ENTRY(copy_file_range, SPLICE)
ENTRY(io_submit, AIO_SUBMIT)
UNTIMED_ENTRY(io_getevents, AIO_REAP)
UNTIMED_ENTRY(io_pgetevents, AIO_REAP)
UNTIMED_ENTRY(flock, ON_FD)
UNTIMED_ENTRY(fcntl, FCNTL)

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
	return note_walk((void *)untyped(args));
}

SEC("fentry/terminate_walk")
int vfs_walk_ended(u64 *args)
{
	return note_walk((void *)untyped(args));
}
