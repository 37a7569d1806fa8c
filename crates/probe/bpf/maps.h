/*
 * What the probe shares with user space; src/layout.rs mirrors it.
 *
 * Counts belong to an owner: a watched cgroup, or an account. An account is a tree of processes
 * whose roots each wrote one byte to its enrolment file, a file that user space made for the purpose.
 */
#pragma once
#include "kernel.h"

/* An owner's top byte is its cgroup hierarchy, or this; the rest is an inode number. */
#define ACCOUNT (0xffULL << 56)
/* A mount id with this bit is a device number. */
#define BY_DEVICE (1ULL << 62)
/* Time is cut into slices of 2^23 ns, about 8 ms. */
#define SLICE_SHIFT 23
#define SYSCALLS 512
#define SIZES 10
#define LATENCIES 8
#define PATH_BYTES 512
#define TEXT_BYTES 232
#define FRAMES 64
#define OTHER_OPS 5

enum op {
	/* Counted by mount and by file. */
	READ, WRITE, OPEN, STAT, MKDIR, UNLINK, SYNC, OPS,
	/* Counted by mount alone. */
	READDIR = OPS, RENAME, SETATTR, LOCK, READLINK,
	/* No calls: bytes of a mapped file, and a request to name a call's entries ahead of time. */
	PAGE_IN, DIRTY, NAME_ONLY,
};
enum drop { DROP_MOUNT, DROP_FILE, DROP_PATH, DROP_TASK, DROP_CGROUP, DROP_SAMPLE, DROP_SPAN, DROPS };
enum want { WANT_SAMPLES = 1, WANT_SPANS = 2, WANT_SETUID = 4 };
enum event { CGROUP_MADE, CGROUP_REMOVED, LIBRARY_MAPPED, SAMPLE, SPAN };
enum tree { NO_TREE = -2, UNIFIED_TREE = -1 };

/* Where a system call's arguments name its file. */
enum form {
	IGNORED, ON_FD, ON_PATH, ON_PATH_AT, SENDFILE, SPLICE, AIO_SUBMIT, AIO_REAP,
	/* As ON_FD, but only its commands on locks are counted. */
	FCNTL,
	/* These are not counted, but may bring pages in. */
	MAP, POPULATE,
};
/* Whether a symbolic link at the end of a path is followed. From 2, the index of the flags that tell. */
enum links { FOLLOWS, NEVER_FOLLOWS };
/* The struct, if any, in which a call tells its file's device. */
enum answer { NO_ANSWER, STAT_ANSWER, STATX_ANSWER };
struct syscall { u8 form, op, links, answer; };

const volatile struct {
	/* The hierarchies to look for jobs in: a v1 controller's index, or an `enum tree`. */
	int controllers[2];
	u32 hierarchies[2];
	u32 enrolment_device, pid_namespace, page_bytes;
	/* Whether hooks note where the kernel's own path walks end, and whether bpf_task_pt_regs exists. */
	u8 sees_walks, has_task_pt_regs;
	/* What is done for jobs beyond counting. Accounts are always timed, and their programs named. */
	u8 time_jobs, sample_jobs, name_job_programs, padding[3];
	struct syscall syscalls[SYSCALLS], syscalls_32[SYSCALLS];
} config SEC(".rodata.config") = {};

/* A path, written backwards to end at PATH_BYTES. The slack is for the verifier. */
struct name { u32 ready, start; char text[PATH_BYTES + 256]; };

struct mount_name { u32 device, padding; char type[16], subtype[24], source[128]; struct name point; };

struct mount_key { u64 owner, mount; };
struct mount_value {
	u64 calls[OPS], errors[OPS], time[OPS], bytes[2], creates, failed_lookups, paged_in;
	u64 sizes[2][SIZES], latencies[3][LATENCIES];
	u64 dirtied, other_calls[OTHER_OPS], other_time;
	u64 slowest; /* nanoseconds << 3 | op */
	u32 uid, padding; /* the first user but root who made a call here */
	struct mount_name name;
};

struct file_key { u64 owner, mount, inode; u32 generation, uid; };
struct file_value {
	u64 calls[OPS], bytes[2], errors, creates, time;
	u64 searched; /* stats that came just before its opens: the cost of finding it */
	u64 slowest, program;
	struct name name;
};

/* A path that a process named and that does not exist. */
struct path_key { u64 owner, program, mount; u32 uid, padding; char text[TEXT_BYTES]; };

/* A name in a folder, and its dentry; or none, and when that was found. */
struct child_key { u64 folder, name; };
struct child_value { u64 dentry, searched_at; };

struct program_key { u64 owner, program; };
struct program_value { char invoked[256]; struct name name; };

struct slice_key { u64 owner, slice; };
struct slice_value { u64 bytes[2], data_calls, metadata_calls; };

/* One call, on its way to being counted. */
struct call {
	u64 job, account;
	u64 mnt, file; /* kernel addresses, for naming a new entry; 0 when they may be stale */
	u64 mount, inode;
	u32 generation, uid;
	s64 result;
	u64 started;
	u16 op, created;
	u32 searched;
};

/* An io_uring request by its address, or a libaio one by its process and iocb. */
struct request_key { u64 process, address; };

struct opened_key { u64 job, account, inode, device; };

struct thread {
	u64 account;
	u64 started; /* when its present call began, if calls are timed */
	u64 walked;  /* the mount that the kernel's last path walk reached */
	u32 searched; /* stats since it last opened a file */
	char path[TEXT_BYTES]; /* what its present call named, if calls are timed */
};

/* A call that has not returned. */
struct call_in_flight {
	u64 job, thread, started;
	u64 sleeps; /* how often its thread has gone to sleep, which tells one wait from the next */
	u32 uid, op;
	struct mount_name mount;
	struct name file; /* for a call on a descriptor */
	char path[TEXT_BYTES]; /* for a call on a path */
};

struct notice { u32 event, pid; u64 subject, detail; char name[256]; };
struct sample { u32 event, pid; u64 job, account; u32 in_kernel, depth; u64 frames[FRAMES]; };
struct span {
	u32 event, pid;
	u64 account, started, ended;
	s64 bytes;
	u64 file;
	u32 function, padding;
	char name[256];
};

#define TABLE(name, kind, flags, entries, key_type, value_type) \
	struct {                                              \
		__uint(type, kind);                           \
		__uint(map_flags, flags);                     \
		__uint(max_entries, entries);                 \
		__type(key, key_type);                        \
		__type(value, value_type);                    \
	} name SEC(".maps")

/* Plain hashes: an LRU evicts in silence, and a counter would then fall. */
TABLE(mounts, HASH, NO_PREALLOC, 32768, struct mount_key, struct mount_value);
TABLE(files, HASH, NO_PREALLOC, 32768, struct file_key, struct file_value);
TABLE(missing, HASH, NO_PREALLOC, 32768, struct path_key, u64);
TABLE(programs, HASH, NO_PREALLOC, 4096, struct program_key, struct program_value);
TABLE(slices, HASH, NO_PREALLOC, 16384, struct slice_key, struct slice_value);
/* Whether each cgroup under a watched root is counted. */
TABLE(cgroups, HASH, NO_PREALLOC, 65536, u64, u32);
/* What each open account wants. */
TABLE(accounts, HASH, NO_PREALLOC, 4096, u64, u32);
/* How many are open. */
TABLE(open_accounts, ARRAY, 0, 1, u32, u32);
/* Spares the lookups of lookups.h most searches of a folder. */
TABLE(children, LRU_HASH, 0, 4096, struct child_key, struct child_value);
/* An LRU, since some requests are never seen to complete. */
TABLE(requests, LRU_HASH, 0, 16384, struct request_key, struct call);
/* The mount through which a file was last opened, since a page fault knows only the inode. */
TABLE(opened, LRU_HASH, 0, 8192, struct opened_key, u64);
#ifdef PORTABLE
/* By the address of the task. */
TABLE(threads, HASH, NO_PREALLOC, 32768, u64, struct thread);
#else
TABLE(threads, TASK_STORAGE, NO_PREALLOC, 0, int, struct thread);
#endif
TABLE(drops, ARRAY, 0, DROPS, u32, u64);
/* Zeros to start an entry from: too large for the stack. */
TABLE(blank, ARRAY, 0, 1, u32, struct mount_value);
/* Room to describe a call in flight, which is too large for the stack as well. */
TABLE(described, ARRAY, 0, 1, u32, struct call_in_flight);

/* Two rings, so that a flood of samples and spans cannot push out a notice. */
struct { __uint(type, RINGBUF); __uint(max_entries, 1 << 21); } notices SEC(".maps");
struct { __uint(type, RINGBUF); __uint(max_entries, 1 << 23); } stream SEC(".maps");

#define ADD(counter, amount) __sync_fetch_and_add(&(counter), amount)

static __always_inline void dropped(u32 what)
{
	u64 *count = bpf_map_lookup_elem(&drops, &what);

	if (count)
		ADD(*count, 1);
}

/* Adds a zeroed entry, or finds the one that another processor just added. */
static __always_inline void *insert(void *map, const void *key)
{
	u32 first = 0;
	void *zeros = bpf_map_lookup_elem(&blank, &first);

	if (zeros)
		bpf_map_update_elem(map, key, zeros, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, key);
}
