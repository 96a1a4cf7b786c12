// Tries one thing through libhawser, and prints the error.
//
//   cxx-program connect HOST:PORT SECONDS [PRIVATE_DATA_BYTES]
//   cxx-program listen HOST:PORT
//   cxx-program allocate BYTES
#include <cstdio>
#include <string>

#include <hawser/listener.hpp>

int main(int argc, char** argv) {
    const std::vector<std::string> words{argv + 1, argv + argc};
    try {
        hawser::Loop loop;
        if (words.at(0) == "connect") {
            const std::string data(words.size() > 3 ? std::stoul(words[3]) : 0, 'x');
            const std::chrono::seconds limit{std::stoi(words.at(2))};
            hawser::connect(loop, words[1], limit, hawser::Options{}.private_data(data)).get();
        } else if (words[0] == "listen") {
            hawser::listen(loop, words.at(1), std::chrono::seconds{10}).get();
        } else {
            hawser::Device::all().value().at(0).allocate(std::stoul(words.at(1))).value();
        }
    } catch (const hawser::Exception& failure) {
        std::puts(failure.error().message().c_str());
        return 1;
    }
    return 0;
}
