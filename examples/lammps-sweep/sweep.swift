// Simulates a Lennard-Jones fluid over a grid of temperatures and densities, and tabulates the mean
// pressure and energy in table.txt. Needs LAMMPS as `lmp`.
//
//     regatta flow sweep.swift -steps=2000
//     regatta flow -sites slurm sweep.swift -steps=2000 -ranks=2

type file;

int steps = toInt(arg("steps", "500"));
int ranks = toInt(arg("ranks", "1"));
float temperatures[] = [1.0, 1.5, 2.0];
float densities[] = [0.6, 0.8];

app (file means, file log) simulate(file input, float temperature, float density, int steps, int ranks) {
    profile "ranks" = ranks;
    lmp "-in" @input "-log" @log "-screen" "none" "-var" "means" @means
        "-var" "temperature" temperature "-var" "density" density "-var" "steps" steps;
}

app (file table) tabulate(file rows[][]) {
    awk "BEGIN { print \"temperature density pressure energy\" } { print }" filenames(rows)
        stdout=@table;
}

file input <"fluid.in">;
file rows[][];

foreach temperature, t in temperatures {
    foreach density, d in densities {
        file log <single_file_mapper; file="logs/T" + temperature + "-rho" + density + ".log">;
        (rows[t][d], log) = simulate(input, temperature, density, steps, ranks);
    }
}

file table <"table.txt"> = tabulate(rows);
