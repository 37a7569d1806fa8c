type file;
type row { int a; string b; }
row rows[] = readData("rows.txt");
row keyed[] = readData2("keyed.txt");
row mapped[] <csv_mapper; file="rows.csv">;
file listed[] <ext; exec="list.sh", n=2>;
tracef("%s %i %q\n", @strcat("a", @toint("3")), 4, @strsplit("a b", "\\s"));
trace(@regexp("abc", "b(c)", "$1"), @strcut("abc", "(b)"), @arg("n", "1"), pad(4, 7));
