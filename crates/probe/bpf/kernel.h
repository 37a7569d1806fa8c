/* The kernel types that the probe reads. libbpf relocates each field to the running kernel. */
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, __be16, u16;
typedef unsigned int __u32, __be32, __wsum, u32;
typedef unsigned long long __u64, u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64, s64;
typedef _Bool bool;
#define true 1
#define false 0

#include <bpf_helpers.h>
#include <bpf_core_read.h>

enum { HASH = 1, ARRAY = 2, LRU_HASH = 9, RINGBUF = 27, TASK_STORAGE = 29 };
enum { BPF_NOEXIST = 1, NO_PREALLOC = 1, CREATE = 1, NO_WAKEUP = 1, USER_STACK = 1 << 8 };
enum { ENOENT = 2, ENOTDIR = 20, ENOSYS = 38, ERESTARTSYS = 512, MAX_ERRNO = 4095 };
enum { S_IFMT = 0170000, S_IFREG = 0100000, S_IFBLK = 0060000, S_IFDIR = 0040000, S_IFLNK = 0120000 };
enum { S_IFIFO = 0010000, S_IFCHR = 0020000 };
enum { TASK_INTERRUPTIBLE = 1, TASK_UNINTERRUPTIBLE = 2 };
enum { AT_FDCWD = -100, AT_SYMLINK_NOFOLLOW = 0x100, SIGSTOP = 19, PROT_EXEC = 4, PAGE_CACHE_ORDER = 0xff };
/* The flags AT_EMPTY_PATH and AT_STATX_DONT_SYNC. */
enum { STATX_OF_CACHED_FILE = 0x5000 };
enum { FMODE_EXEC = 0x20, FMODE_CREATED = 0x100000, SB_KERNMOUNT = 1 << 22 };

/* User-space layouts of libaio, which never change. */
struct user_iocb { u64 data, key; u16 opcode, priority; u32 fd; u64 buffer, length; s64 offset; };
struct user_io_event { u64 data, iocb; s64 result, result2; };
struct user_iovec { u64 base, length; };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rb_node { unsigned long __rb_parent_color; };
struct list_head { struct list_head *next; };
struct hlist_node { struct hlist_node *next; };
struct hlist_head { struct hlist_node *first; };
struct hlist_bl_node { struct hlist_bl_node **pprev; };
struct qstr { u32 len; const unsigned char *name; };
struct dentry {
	u32 d_flags;
	struct hlist_bl_node d_hash;
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	/* A folder's cached children are in the first list from Linux 6.8, and in the second before. */
	struct hlist_head d_children;
	struct hlist_node d_sib;
	struct list_head d_subdirs, d_child;
};
struct file_system_type { const char *name; };
struct super_block {
	u32 s_dev;
	unsigned long s_flags, s_magic;
	struct file_system_type *s_type;
	const char *s_subtype;
};
struct vfsmount { struct dentry *mnt_root; struct super_block *mnt_sb; };
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	struct list_head mnt_mounts, mnt_child;
	const char *mnt_devname;
	int mnt_id;
	u64 mnt_id_unique;
};
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct inode {
	u16 i_mode;
	unsigned long i_ino;
	u32 i_generation;
	s64 i_size;
	struct super_block *i_sb;
	char *i_link;
};
struct file { struct path f_path; struct inode *f_inode; u32 f_mode; };
struct fdtable { u32 max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { struct path root, pwd; };
struct nameidata { struct path path; struct filename *name; };
struct open_flags { int open_flag; };
struct address_space { struct inode *host; };
struct page { struct address_space *mapping; };
struct folio { struct address_space *mapping; unsigned long _flags_1; u8 _folio_order; };
struct io_cqe { int res; };
struct io_kiocb { struct file *file; u8 opcode; struct io_cqe cqe; };

struct kernfs_node { u64 id; const char *name; };
struct cgroup_root { int hierarchy_id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; struct cgroup_root *root; };
struct css_set { struct cgroup_subsys_state *subsys[1]; struct cgroup *dfl_cgrp; };

struct ns_common { u32 inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { u32 level; struct upid numbers[]; };
struct mm_struct { struct file *exe_file; };
struct linux_binprm { u32 secureexec : 1; const char *interp; };
struct thread_info { unsigned long flags; u32 status; };
typedef struct { u32 val; } kuid_t;
struct cred { kuid_t uid; };
struct task_struct {
	struct thread_info thread_info;
	/* The second is its name before Linux 5.14. */
	u32 __state;
	long state;
	void *stack;
	unsigned long nvcsw;
	const struct cred *real_cred;
	struct nameidata *nameidata;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
	struct css_set *cgroups;
};
struct bpf_iter_meta { struct seq_file *seq; };
struct bpf_iter__task { struct bpf_iter_meta *meta; struct task_struct *task; };

#if defined(ARCH_x86_64)
struct pt_regs { unsigned long ax, di, si, dx, cx, bx, r8, r9, r10, sp, orig_ax; };
#elif defined(ARCH_aarch64)
struct pt_regs { u64 regs[31], sp, orig_x0; int syscallno; };
#else
#error "the probe knows the registers of x86-64 and aarch64 only"
#endif

#pragma clang attribute pop

enum pageflags { PG_head };
enum dentry_flags { DCACHE_MOUNTED };
enum special_kfunc_type { KF_bpf_rdonly_cast };

extern void *bpf_rdonly_cast(const void *object, u32 type) __ksym __weak;

/*
 * The programs are compiled twice. With PORTABLE they do without task storage and typed task
 * pointers, and pass no pointer to a global function, so that they load on RHEL 8 and Linux 5.10.
 *
 * A global function is verified once, and a static one at every call. So a function that holds a
 * loop takes only numbers and is always global, while a SUBPROGRAM is global where it can be.
 */
#ifdef PORTABLE
#define SUBPROGRAM static __noinline __attribute__((unused))
#define CAN_CAST false
#define CURRENT(first, second) BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), first, second)
#define CURRENT_OWN(field) BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), field)
#define THROUGH(pointer, field) BPF_CORE_READ(pointer, field)
#else
#define SUBPROGRAM __noinline
#define CAN_CAST bpf_core_enum_value_exists(enum special_kfunc_type, KF_bpf_rdonly_cast)
/* A field of what a field of the current task points to, and a field of the task itself. */
#define CURRENT(first, second) (bpf_get_current_task_btf()->first->second)
#define CURRENT_OWN(field) (bpf_get_current_task_btf()->field)
/* A field behind a pointer that came from those. */
#define THROUGH(pointer, field) ((pointer)->field)
#endif

/*
 * Reads a field on a hot path. From Linux 6.2 an address can be given a type and loaded from
 * directly, at a fraction of the cost of a helper call.
 */
#define FIELD(type, address, field)                                                           \
	({                                                                                    \
		type *object = (void *)(address);                                             \
		CAN_CAST ? ((type *)bpf_rdonly_cast(object, bpf_core_type_id_kernel(type)))->field \
			 : BPF_CORE_READ(object, field);                                      \
	})

/* Reads a pointer as a plain number, by way of a type that begins with one. */
#define WORD_AT(address) FIELD(struct rb_node, address, __rb_parent_color)
#define POINTER(type, address, field) WORD_AT((u64)(address) + bpf_core_field_offset(type, field))

/* Copies a word, because the verifier lets only an untyped address be passed on. */
static __noinline u64 untyped(const void *address)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

/* Copies a string from a process or from the kernel, whose addresses have the top bit set. */
static __always_inline long read_text(char *to, u32 room, u64 address)
{
	if ((s64)address < 0)
		return bpf_probe_read_kernel_str(to, room, (void *)address);
	return bpf_probe_read_user_str(to, room, (void *)address);
}

/* Each takes the registers that a system call saved, and a way to read one, such as DIRECTLY. */
#define DIRECTLY(regs, field) ((regs)->field)
#if defined(ARCH_x86_64)
#define WRAPPER(name) "__x64_sys_" #name
#define SYSCALL_NUMBER(r, get) get(r, orig_ax)
#define THREAD_FLAGS thread_info.status
#define FLAG_32_BIT 2
#define SYSCALL_ARGS(r, get) { get(r, di), get(r, si), get(r, dx), get(r, r10), get(r, r8) }
#define SYSCALL_ARGS_32(r, get) \
	{ (u32)get(r, bx), (u32)get(r, cx), (u32)get(r, dx), (u32)get(r, si), (u32)get(r, di) }
#define HAS_NO_RESULT_YET(r, get) (get(r, ax) == -ENOSYS)
#define CALL_ARGS(r) { (r)->di, (r)->si, (r)->dx, (r)->cx, (r)->r8, (r)->r9 }
#else
#define WRAPPER(name) "__arm64_sys_" #name
#define SYSCALL_NUMBER(r, get) get(r, syscallno)
#define THREAD_FLAGS thread_info.flags
#define FLAG_32_BIT (1 << 22)
/* The result has replaced the first argument by the time the call returns. */
#define SYSCALL_ARGS(r, get) { get(r, orig_x0), get(r, regs[1]), get(r, regs[2]), get(r, regs[3]), get(r, regs[4]) }
#define SYSCALL_ARGS_32(r, get) SYSCALL_ARGS(r, get)
#define HAS_NO_RESULT_YET(r, get) (get(r, regs[0]) == get(r, orig_x0))
#define CALL_ARGS(r) { (r)->regs[0], (r)->regs[1], (r)->regs[2], (r)->regs[3], (r)->regs[4], (r)->regs[5] }
#endif
