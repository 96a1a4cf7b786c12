// Stands in for libFuzzer: feeds a target the files named, and then seeded noise.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
    for (int index = 1; index < argc; ++index) {
        FILE* file = fopen(argv[index], "rb");
        if (file == nullptr) {
            perror(argv[index]);
            return 1;
        }
        std::vector<uint8_t> input;
        for (int byte = 0; (byte = getc(file)) != EOF;) {
            input.push_back(static_cast<uint8_t>(byte));
        }
        fclose(file);
        LLVMFuzzerTestOneInput(input.data(), input.size());
    }
    unsigned seed = 1;
    for (int round = 0; round < 2000; ++round) {
        std::vector<uint8_t> input(rand_r(&seed) % 600);
        for (uint8_t& byte : input) {
            byte = static_cast<uint8_t>(rand_r(&seed) % (round % 2 == 0 ? 256 : 4));
        }
        LLVMFuzzerTestOneInput(input.data(), input.size());
    }
    return 0;
}
