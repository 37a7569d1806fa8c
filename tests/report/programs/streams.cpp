// Writes and reads back a file through C++ streams and another through C's, a little at a time.
#include <cstdio>
#include <fstream>
#include <string>

int main()
{
	{
		std::ofstream out("data/iostream");
		for (int i = 0; i < 100000; i++)
			out << i << '\n';
		out << std::string(3000000, 'x');
	}
	std::ifstream in("data/iostream");
	for (std::string line; std::getline(in, line);)
		;

	// This stream is never closed: `exit` flushes it.
	FILE *stream = std::fopen("data/stdio", "w+");
	for (int i = 0; i < 100000; i++)
		std::fprintf(stream, "%d\n", i);
	std::rewind(stream);
	while (getc_unlocked(stream) != EOF)
		;
	std::fputs("the end\n", stream);
}
