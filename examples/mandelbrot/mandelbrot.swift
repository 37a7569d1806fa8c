// Draws the Mandelbrot set in tiles and joins them into mandelbrot.ppm. Needs only awk.
//
//     regatta flow mandelbrot.swift -tiles=6 -side=120

type script;
type image;

int tiles = toInt(arg("tiles", "4"));   // along each edge
int side = toInt(arg("side", "100"));   // of a tile, in pixels

app (image tile) render(script program, int x, int y, int tiles, int side) {
    awk "-f" @program "-v" ("x=" + x) "-v" ("y=" + y) "-v" ("tiles=" + tiles) "-v" ("side=" + side)
        stdout=@tile;
}

app (image picture) join(script program, image parts[][], int tiles) {
    awk "-f" @program "-v" ("tiles=" + tiles) filenames(parts) stdout=@picture;
}

script renderer <"render.awk">;
script joiner <"join.awk">;
image tile[][] <simple_mapper; location="tiles", suffix=".ppm", padding=2>;

foreach y in [0:tiles - 1] {
    foreach x in [0:tiles - 1] {
        tile[y][x] = render(renderer, x, y, tiles, side);
    }
}

image picture <"mandelbrot.ppm"> = join(joiner, tile, tiles);
