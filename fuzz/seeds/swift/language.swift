import "stdlib.v2";
type file;
type point { int x; float y; string name; }
app (file o) copy(file i, int n) { cat "-n" n filename(i) stdout=filename(o); }
(int r) twice(int a, int b = 2) { r = a * b %% 7; }
file source <"in.txt">;
file copies[] <simple_mapper; prefix="out", suffix=".txt", padding=2>;
file found[] <filesys_mapper; pattern="*.dat">;
file renamed <regexp_mapper; source="a.gif", match="(.*)gif", transform="\\1jpg">;
point points[] = read(source, format="CSV");
foreach n, k in [1:6:2] { copies[k] = copy(source, twice(n)); }
string[string] names = {"a": "b"};
iterate i { trace(format("%s %i", names["a"], i)); } until (i > 1);
switch (length("abc")) { case 3: trace(split("a,b", ",")); default: trace(1.5e3 / 2); }
if (!(1 < 2) || true) { trace(substring("hello", 1, 3), points[0].x); } else { }
