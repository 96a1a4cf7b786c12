// The kinds of traffic that use libhawser. Links keep their default options, and wait without a deadline.
#include <cstring>
#include <hawser/blocks.hpp>
#include <hawser/hawser.hpp>
#include <hawser/mesh.hpp>
#include <hawser/stream.hpp>

#include "peer.hpp"

namespace hawser::test {
namespace {

template <class Value>
bool is_the_end(const Result<Value>& result) {
    return !result && result.error() == std::errc::no_message_available;
}

template <class Body>
void send_rounds(Peer& peer, Loop& loop, Body body) {
    while (!peer.told_to_stop()) {
        body();
        peer.finish_round();
        loop.sleep(Peer::pause).get();
    }
}

template <class Link>
Link accept_link(const Peer& peer, Loop& loop) {
    auto listener = Link::listen(loop, peer.server_endpoint(), Peer::set_up_time).get();
    peer.say("listening");
    return listener.accept(Peer::set_up_time).get();
}

// iWARP has no retry for a send that finds no receive, so one is always posted in advance.
void serve_connection(Peer& peer, Loop& loop) {
    Listener listener = listen(loop, peer.server_endpoint(), Peer::set_up_time).get();
    peer.say("listening");
    Connection client = listener.next(Peer::set_up_time).get().prepare().value();
    const Memory memory = client.allocate(2 * Peer::largest_round).value();
    const auto half = [&](unsigned round, size_t size) {
        return memory.slice(round % 2 * Peer::largest_round, size);
    };
    Operation<size_t> arriving = client.receive(half(0, Peer::largest_round), Peer::set_up_time);
    client.accept(Peer::set_up_time).get();
    for (size_t size = 0; (size = arriving.get()) > 0; peer.finish_round()) {
        peer.verify({half(peer.round, size).data(), size});
        arriving = client.receive(half(peer.round + 1, Peer::largest_round), Peer::patience);
        client.send(half(peer.round, size), Peer::patience).get();
    }
    client.closed(Peer::patience).get();
}

void call_connection(Peer& peer, Loop& loop) {
    Connection server = connect(loop, peer.server_endpoint(), Peer::set_up_time).get();
    const Memory memory = server.allocate(2 * Peer::largest_round).value();
    send_rounds(peer, loop, [&] {
        const std::vector<std::byte> data = peer.data();
        std::memcpy(memory.data(), data.data(), data.size());
        const Slice echo = memory.slice(Peer::largest_round);
        Operation<size_t> arriving = server.receive(echo, Peer::patience);
        Operation<> sending = server.send(memory.slice(0, data.size()), forever);
        peer.verify({echo.data(), arriving.get()});
        sending.get();
    });
    server.send(memory.slice(0, 0), Peer::patience).get();
    server.close(Peer::patience).get();
}

Message next_message(const Peer& peer, Mesh& mesh) {
    for (;;) {
        MeshEvent event = mesh.receive(forever).get();
        switch (event.kind) {
            case MeshEvent::Kind::message:
                return std::move(event.message);
            case MeshEvent::Kind::up:
                peer.say("up");
                break;
            case MeshEvent::Kind::down:
                peer.say(std::string{"down "} + strerrorname_np(event.error->code().value()) + ": " +
                         event.error->message());
                break;
            case MeshEvent::Kind::unconfirmed:
                throw Exception{*event.error};
        }
    }
}

}  // namespace

void run_connection(Peer& peer) {
    Loop loop;
    (peer.serves ? serve_connection : call_connection)(peer, loop);
}

void run_stream(Peer& peer) {
    Loop loop;
    if (peer.serves) {
        for (auto client = accept_link<Stream>(peer, loop);; peer.finish_round()) {
            std::vector<std::byte> arrived(peer.data().size());
            const Result<size_t> size = client.receive_all(arrived, forever).wait();
            if (is_the_end(size) && size.error().transferred() == 0) {
                return client.closed(forever).get();
            }
            peer.verify({arrived.data(), *size});
            client.send(arrived, forever).get();
        }
    }
    Stream server = Stream::connect(loop, peer.server_endpoint(), Peer::set_up_time).get();
    send_rounds(peer, loop, [&] {
        const std::vector<std::byte> data = peer.data();
        std::vector<std::byte> echo(data.size());
        server.send(data, forever).get();
        server.receive_all(echo, forever).get();
        peer.verify(echo);
    });
    server.close(forever).get();
}

void run_messages(Peer& peer) {
    Loop loop;
    if (peer.serves) {
        for (auto client = accept_link<Messages>(peer, loop);; peer.finish_round()) {
            const Result<Message> message = client.receive(forever).wait();
            if (is_the_end(message)) {
                return;
            }
            peer.verify(message->bytes());
            client.send(message->bytes(), forever).get();
        }
    }
    Messages server = Messages::connect(loop, peer.server_endpoint(), Peer::set_up_time).get();
    send_rounds(peer, loop, [&] {
        const std::vector<std::byte> data = peer.data();
        server.send(data, forever).get();
        peer.verify(server.receive(forever).get().bytes());
    });
    server.close(forever).get();
}

// A round is one block, padded with zeros.
void run_blocks(Peer& peer) {
    constexpr size_t block_size = 80'000;
    Loop loop;
    if (peer.serves) {
        std::vector<std::byte> memory(2 * block_size);
        auto ring =
            BlockReceiver::listen(loop, peer.server_endpoint(), Ring::divide(memory, 2), Peer::set_up_time)
                .get();
        for (peer.say("listening");; peer.finish_round()) {
            const Result<Block> block = ring.receive(forever).wait();
            if (is_the_end(block)) {
                return;
            }
            peer.verify(block->bytes().first(std::min(block->size(), peer.data(block_size).size())),
                        block_size);
        }
    }
    auto sender = BlockSender::connect(loop, peer.server_endpoint(), "", Peer::set_up_time).get();
    send_rounds(peer, loop, [&] {
        std::vector<std::byte> data = peer.data(block_size);
        data.resize(block_size);
        sender.write(data, forever).get();
    });
    sender.finish(forever).get();
}

// It also prints "up" and "down ERRNO_NAME: WHY". An empty message is the last.
void run_mesh(Peer& peer) {
    Loop loop;
    const NodeList nodes{peer.server_endpoint(), peer.client + ":" + std::to_string(peer.port)};
    Mesh mesh = Mesh::join(loop, nodes, peer.serves ? 0 : 1, Peer::set_up_time).get();
    if (peer.serves) {
        peer.say("listening");
        for (Message message; (message = next_message(peer, mesh)).size() > 0; peer.finish_round()) {
            peer.verify(message.bytes());
            mesh.send(1, message.bytes(), forever).get();
        }
    } else {
        send_rounds(peer, loop, [&] {
            const std::vector<std::byte> data = peer.data();
            mesh.send(0, data, forever).get();
            peer.verify(next_message(peer, mesh).bytes());
        });
        mesh.send(0, "", forever).get();
    }
    mesh.close(Peer::set_up_time).get();
}

}  // namespace hawser::test
