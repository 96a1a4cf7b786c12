// A mesh's flow, with each call failing in turn.
#include <thread>

#include "faults/injector.hpp"
#include "links/meshes.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

Result<> hear(Mesh& mesh, std::string_view text) {
    for (;;) {
        const Result<MeshEvent> event = mesh.receive(ample).wait();
        if (!event) {
            return event.error();
        }
        if (event->kind != Kind::up && event->kind != Kind::down) {
            assert_true(event->kind == Kind::message && event->message.chars() == text);
            return {};
        }
    }
}

// A failure on a link must be made good by a redial; only the program's own calls may fail.
int join_talk_and_close() {
    std::optional<Spared> spared{std::in_place};
    const NodeList nodes = fresh_nodes(2);
    const MeshOptions options = MeshOptions{}.redial_interval(50ms).connect_time(500ms);
    const std::string longer_than_a_buffer(5000, 'x');
    spared.reset();

    Result<Loop> loop = Loop::create();
    if (!loop) {
        return loop.error().code().value();
    }
    Result<Mesh> first = Mesh::join(*loop, nodes, 0, ample, options).wait();
    Result<Mesh> second = first ? Mesh::join(*loop, nodes, 1, ample, options).wait() : first.error();
    Result<> done = second ? first->broadcast("hello", ample).wait() : second.error();
    done = done ? hear(*first, "hello") : done;
    done = done ? second->send(0, longer_than_a_buffer, ample).wait() : done;
    done = done ? hear(*second, "hello") : done;
    done = done ? hear(*first, longer_than_a_buffer) : done;
    done = done ? second->flush(ample).wait() : done;
    done = done ? first->close(ample).wait() : done;
    done = done ? second->close(ample).wait() : done;
    return done ? 0 : done.error().code().value();
}

// A thread keeps the memory of messages for reuse. A new one must allocate it all, and frees it all.
int flow_on_a_new_thread() {
    const Spared spared;
    int error = 0;
    std::thread{[&] { error = join_talk_and_close(); }}.join();
    return error;
}

}  // namespace

TEST_WITHIN(join_talk_and_close, 900) {
    fail_each_call(flow_on_a_new_thread);
}
