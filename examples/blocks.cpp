// blocks receive ADDR:PORT    takes blocks that two senders fill together
// blocks left|right HOST:PORT writes every other kibibyte of them
#include <cstdio>
#include <cstring>
#include <hawser/blocks.hpp>
using namespace std::chrono_literals;

static void receive_blocks(hawser::Loop& loop, const char* address) {
    std::vector<std::byte> memory(1 << 20);
    const auto ring = hawser::Ring::divide(memory, /*count=*/4, /*senders=*/2);
    auto receiver = hawser::BlockReceiver::listen(loop, address, ring).get();
    for (int joined = 0; joined < 2; ++joined) {
        const hawser::SenderInfo sender = receiver.next_sender(hawser::forever).get();
        std::printf("header: %s\n", hawser::Bytes{sender.header}.printable().c_str());
    }
    for (;;) {
        const hawser::Result<hawser::Block> block = receiver.receive(30s).wait();
        if (!block && block.error() == std::errc::no_message_available) {
            return;  // the senders have finished
        }
        const std::string_view text = hawser::Bytes{block->bytes()}.chars();  // throws on other errors
        std::printf("%zu bytes, %td from the left\n", text.size(), std::count(text.begin(), text.end(), 'l'));
    }  // destroying a block gives it back
}

static void send_blocks(hawser::Loop& loop, const char* side, const char* target) {
    const unsigned offset = std::strcmp(side, "left") == 0 ? 0 : 1024;
    const hawser::BlockTarget ring{target, {.offset = offset, .chunk = 1024, .gap = 1024}};
    auto sender = hawser::BlockSender::connect(loop, {ring}, /*header=*/side).get();

    const hawser::Region samples = sender.allocate(64 << 10).value();
    for (int count = 0; count < 11; ++count) {
        std::memset(samples.data(), side[0], samples.size());
        sender.write(samples.bytes(), 30s).get();
    }
    sender.finish(30s).get();
}

int main(int argc, char** argv) try {
    if (argc != 3) {
        std::fprintf(stderr, "usage: blocks receive ADDR:PORT, or blocks left|right HOST:PORT\n");
        return 2;
    }
    hawser::Loop loop;
    if (std::strcmp(argv[1], "receive") == 0) {
        receive_blocks(loop, argv[2]);
    } else {
        send_blocks(loop, argv[1], argv[2]);
    }
} catch (const hawser::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
