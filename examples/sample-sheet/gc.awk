# Prints a sample's name, its number of reads, and the share of its bases that are G or C.
/^>/ { reads++; next }
{ bases += length($0); gc += gsub(/[GC]/, "") }
END { printf "%s\t%d\t%.3f\n", name, reads, gc / bases }
