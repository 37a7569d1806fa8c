/*
 * One object holds every program, so that they share their maps. The loader picks programs by the
 * first word of their names.
 */
#include "hooks.h"
#include "in_flight.h"
#include "paging.h"
#include "stream.h"

/* The kernel lets only programs under a GPL-compatible licence read its memory. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
