# Prints tile (x, y) of `tiles` by `tiles` as a plain PPM image, `side` pixels square, a row to a line.
BEGIN {
    limit = 200
    print "P3", side, side, 255
    for (row = 0; row < side; row++) {
        for (column = 0; column < side; column++) {
            real = -2.1 + 2.8 * (x * side + column) / (tiles * side)
            imaginary = 1.4 - 2.8 * (y * side + row) / (tiles * side)
            a = b = 0
            for (steps = 0; steps < limit && a * a + b * b < 4; steps++) {
                next_a = a * a - b * b + real
                b = 2 * a * b + imaginary
                a = next_a
            }
            shade = steps == limit ? 0 : sqrt(steps / limit)
            printf "%d %d %d ", 255 * shade * shade, 255 * shade, 255 * sqrt(shade)
        }
        print ""
    }
}
