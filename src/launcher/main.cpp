#include <shale/launcher/program.h>

int main(int argc, char** argv) { return shale::run_program(argc, argv); }
