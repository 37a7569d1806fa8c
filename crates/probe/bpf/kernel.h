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

enum { HASH = 1, ARRAY = 2, LRU_HASH = 9, LPM_TRIE = 11, RINGBUF = 27, TASK_STORAGE = 29 };
enum { BPF_NOEXIST = 1, NO_PREALLOC = 1, CREATE = 1, NO_WAKEUP = 1, USER_STACK = 1 << 8 };
enum { ENOENT = 2, ENOTDIR = 20, ERESTARTSYS = 512, MAX_ERRNO = 4095 };
enum { S_IFMT = 0170000, S_IFREG = 0100000, S_IFBLK = 0060000, S_IFDIR = 0040000 };
enum { AT_FDCWD = -100, SIGSTOP = 19, PROT_EXEC = 4, PAGE_CACHE_ORDER = 0xff };
enum { FMODE_EXEC = 0x20, FMODE_CREATED = 0x100000, SB_KERNMOUNT = 1 << 22 };

/* User-space layouts of libaio, which never change. */
struct user_iocb { u64 data, key; u16 opcode, priority; u32 fd; u64 buffer, length; s64 offset; };
struct user_io_event { u64 data, iocb; s64 result, result2; };
struct user_iovec { u64 base, length; };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rb_node { unsigned long __rb_parent_color; };
struct qstr { u32 len; const unsigned char *name; };
struct dentry { struct dentry *d_parent; struct qstr d_name; };
struct file_system_type { const char *name; };
struct super_block { u32 s_dev; unsigned long s_flags, s_magic; struct file_system_type *s_type; };
struct vfsmount { struct dentry *mnt_root; struct super_block *mnt_sb; };
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
	int mnt_id;
	u64 mnt_id_unique;
};
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct inode { u16 i_mode; unsigned long i_ino; u32 i_generation; s64 i_size; struct super_block *i_sb; };
struct file { struct path f_path; struct inode *f_inode; u32 f_mode; };
struct fdtable { u32 max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct fs_struct { struct path pwd; };
struct nameidata { struct path path; };
struct open_flags { int open_flag; };
struct address_space { struct inode *host; };
struct folio { struct address_space *mapping; unsigned long _flags_1; u8 _folio_order; };
struct io_cqe { int res; };
struct io_kiocb { struct file *file; u8 opcode; struct io_cqe cqe; };

struct kernfs_node { u64 id; const char *name; };
struct cgroup_root { int hierarchy_id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; struct cgroup_root *root; };
struct css_set { struct cgroup_subsys_state *subsys[1]; };

struct ns_common { u32 inum; };
struct mnt_namespace { struct ns_common ns; };
struct pid_namespace { struct ns_common ns; };
struct nsproxy { struct mnt_namespace *mnt_ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { u32 level; struct upid numbers[]; };
struct mm_struct { struct file *exe_file; };
struct linux_binprm { u32 secureexec : 1; const char *interp; };
struct thread_info { unsigned long flags; u32 status; };
struct task_struct {
	struct thread_info thread_info;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct fs_struct *fs;
	struct files_struct *files;
	struct nsproxy *nsproxy;
	struct css_set *cgroups;
};

#if defined(ARCH_x86_64)
struct pt_regs { unsigned long di, si, dx, cx, bx, r8, r9, r10, sp, orig_ax; };
#elif defined(ARCH_aarch64)
struct pt_regs { u64 regs[31], sp, orig_x0; int syscallno; };
#else
#error "the probe knows the registers of x86-64 and aarch64 only"
#endif

#pragma clang attribute pop

enum pageflags { PG_head };
enum special_kfunc_type { KF_bpf_rdonly_cast };

extern void *bpf_rdonly_cast(const void *object, u32 type) __ksym __weak;

/*
 * Reads a field on a hot path. From Linux 6.2 an address can be given a type and loaded from
 * directly, at a fraction of the cost of a helper call.
 */
#define FIELD(type, address, field)                                                               \
	(bpf_core_enum_value_exists(enum special_kfunc_type, KF_bpf_rdonly_cast)                  \
		 ? ((type *)bpf_rdonly_cast((void *)(address), bpf_core_type_id_kernel(type)))->field \
		 : BPF_CORE_READ((type *)(address), field))

/* Reads a pointer as a plain number, by way of a type that begins with one. */
#define WORD_AT(address) FIELD(struct rb_node, address, __rb_parent_color)

#if defined(ARCH_x86_64)
#define WRAPPER(name) "__x64_sys_" #name
#define SYSCALL_NUMBER(regs) ((regs)->orig_ax)
#define IS_32_BIT(task) ((task)->thread_info.status & 2)
#define SYSCALL_ARGS(r) { (r)->di, (r)->si, (r)->dx, (r)->r10, (r)->r8 }
#define SYSCALL_ARGS_32(r) { (u32)(r)->bx, (u32)(r)->cx, (u32)(r)->dx }
#define CALL_ARGS(r) { (r)->di, (r)->si, (r)->dx, (r)->cx, (r)->r8, (r)->r9 }
#else
#define WRAPPER(name) "__arm64_sys_" #name
#define SYSCALL_NUMBER(regs) ((regs)->syscallno)
#define IS_32_BIT(task) ((task)->thread_info.flags & (1 << 22))
/* The result has replaced the first argument by the time the call returns. */
#define SYSCALL_ARGS(r) { (r)->orig_x0, (r)->regs[1], (r)->regs[2], (r)->regs[3], (r)->regs[4] }
#define SYSCALL_ARGS_32(r) SYSCALL_ARGS(r)
#define CALL_ARGS(r) { (r)->regs[0], (r)->regs[1], (r)->regs[2], (r)->regs[3], (r)->regs[4], (r)->regs[5] }
#endif
