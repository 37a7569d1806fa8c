// Archives and measures each sample of a sheet, and gathers the measurements in one table.
//
//     regatta flow samples.swift
//     echo skin,reads/skin.fa >> samples.csv
//     regatta flow -resume last      # runs only skin's two tasks, and the gather
//
// It needs micromamba, mamba or conda. Add `-sites slurm` to run it on a cluster.

type file;
type sample { string name; string reads; }

app (file archive) compress(file reads, int threads) {
    profile "cores" = threads;
    profile "memory" = "200 MB, 800 MB";
    profile "conda" = "envs/compress.yml";
    zstd "-19" strcat("-T", threads) stdin=@reads stdout=@archive;
}

app (file row) measure(file program, string name, file reads) {
    profile "memory" = "100 MB";
    profile "conda" = "envs/measure.yml";
    gawk "-v" strcat("name=", name) "-f" @program @reads stdout=@row;
}

app (file table) gather(file rows[string]) {
    cat filenames(rows) stdout=@table;
}

file program <"gc.awk">;
sample samples[] = readData("samples.csv");
file rows[string];

foreach s in samples {
    file reads <single_file_mapper; file=s.reads>;
    file archive <single_file_mapper; file=strcat("archives/", s.name, ".fa.zst")>;
    archive = compress(reads, 2);
    rows[s.name] = measure(program, s.name, reads);
}

file table <"table.tsv"> = gather(rows);
