# Joins the tiles of render.awk, given row by row, into one image.
FNR == 1 {
    side = $2
    band = int(seen / tiles)
    seen++
    next
}
{ rows[band * side + FNR - 2] = rows[band * side + FNR - 2] $0 }
END {
    print "P3", tiles * side, tiles * side, 255
    for (row = 0; row < tiles * side; row++) print rows[row]
}
