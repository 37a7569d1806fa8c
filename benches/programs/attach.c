/* Keeps every program of an eBPF object attached until it is signalled. */
#include <assert.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct bpf_object *object = bpf_object__open(argv[argc - 1]);
	struct bpf_program *program;

	assert(object && bpf_object__load(object) == 0);
	bpf_object__for_each_program(program, object)
		assert(bpf_program__attach(program));
	fputs("attached\n", stderr);
	return pause();
}
