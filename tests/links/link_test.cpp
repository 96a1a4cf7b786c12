// Handshakes, closing, the window, and peers that die or stop.

#include <csignal>

#include "kernel/cxx/doomed.hpp"
#include "links/links.hpp"

using namespace hawser;
using namespace hawser::test;

TEST(the_handshake_carries_tags_and_addresses) {
    const LinkTag tag{std::byte{1}, std::byte{2}};
    Pair<Stream> pair{LinkOptions{}.tag(tag), {}};
    assert_true(pair.server.peer_tag() == tag && pair.client.peer_tag() == LinkTag{});
    assert_true(pair.server.peer_address() == pair.client.local_address());
    assert_string_equal(pair.client.peer_address().host().c_str(), address_a());
}

TEST(the_wrong_kind_of_link_is_refused_by_name) {
    Loop loop;
    const StreamListener listener = Stream::listen(loop, any_port()).get();
    const Error error =
        error_of(Messages::connect(loop, listener.local_address().to_string(), ample, from_b()).wait());
    assert_true(error == std::errc::wrong_protocol_type);
    assert_contains(error.cause(), "the peer is for streams, not messages");
}

TEST(options_out_of_range_are_refused) {
    Loop loop;
    for (const LinkOptions& options :
         {LinkOptions{}.buffer_size(127), LinkOptions{}.buffer_count(1),
          LinkOptions{}.buffer_size(mib).buffer_count(63), LinkOptions{}.max_message(1024 * mib + 1),
          LinkOptions{}.peer_timeout(0ms), LinkOptions{}.backlog(0)}) {
        assert_fails(Stream::connect(loop, at_port(1), ample, options).wait(), invalid_argument);
        assert_fails(Messages::listen(loop, any_port(), ample, options).wait(), invalid_argument);
    }
}

TEST(connecting_gives_up_after_three_seconds) {
    Loop never_driven;
    const StreamListener listener = Stream::listen(never_driven, any_port()).get();
    Loop loop;
    const Stopwatch watch;
    assert_fails(Stream::connect(loop, listener.local_address().to_string()).wait(), timed_out);
    assert_in_range(watch.milliseconds(), 2990, 6000);
}

TEST(a_full_backlog_refuses_and_then_serves_again) {
    Loop loop;
    StreamListener listener = Stream::listen(loop, any_port(), ample, LinkOptions{}.backlog(1)).get();
    const auto connect = [&] {
        return Stream::connect(loop, listener.local_address().to_string(), ample, from_b()).wait();
    };
    const Stream first = *connect();
    assert_contains(error_of(connect()).cause(), "no room for another link");
    const Stream accepted = listener.accept(ample).get();
    connect().value();
}

TEST(the_window_grows_under_load_and_shrinks_when_idle) {
    Pair<Stream> pair{LinkOptions{}.direct_threshold(SIZE_MAX)};
    const LinkStats idle = pair.server.stats();
    const Data data = pattern(2 * mib);
    Data got(data.size());
    for (int round = 0; round < 2; ++round) {
        auto sending = pair.client.send(data, ample);
        pair.server.receive_all(got, ample).get();
        sending.get();
        assert_pattern(got, 0, 0);
        assert_true(pair.server.stats().window > 4 * idle.window);
        drive_until(pair.loop, [&] {
            return pair.server.stats().window == idle.window &&
                   pair.server.stats().pinned_bytes == idle.pinned_bytes &&
                   pair.client.stats().pinned_bytes == idle.pinned_bytes;
        });
    }
}

TEST(a_trickle_of_messages_does_not_keep_a_large_window) {
    Pair<Messages> pair;
    const LinkStats idle = pair.server.stats();
    pair.server.on_message([](Message) {});
    for (int count = 0; count < 8; ++count) {
        pair.client.send(pattern(64 * kib), ample).get();
    }
    assert_true(pair.server.stats().window > 4 * idle.window);
    drive_until(pair.loop, [&] {
        pair.client.post("tick").value();
        pair.loop.run(45ms);
        return pair.server.stats().window == idle.window &&
               pair.server.stats().pinned_bytes == idle.pinned_bytes;
    });
}

TEST(a_link_tells_its_carrier_and_why) {
    const Pair<Stream> pair;
    for (const Stream* end : {&pair.client, &pair.server}) {
        assert_true(end->carrier() == (beneath() == Beneath::rdma ? Carrier::rdma : Carrier::tcp));
        assert_false(end->carrier_reason().empty());
    }
}

TEST(closing_delivers_to_a_peer_whose_program_is_stopped) {
    const Baton done;
    const Baton go;
    Remote<Messages> remote{[&](Loop&, Messages& end) {
        go.wait();
        assert_true(end.receive(ample).get().chars() == "last words");
        assert_fails(end.receive(ample).wait(), no_message_available);
        done.post();
    }};
    remote.end.send("last words", ample).get();
    remote.end.close(ample).get();
    go.post();
    done.wait();
}

TEST(closing_says_so_when_it_could_not_deliver) {
    Pair<Stream> pair{LinkOptions{}.buffer_count(4)};
    const Data data = pattern(100 * kib);
    auto sending = pair.client.send(data, forever);
    assert_fails(pair.client.close(200ms).wait(), timed_out);
    assert_false(pair.client.is_open() || sending.wait().has_value());

    Data room(data.size());
    assert_fails(pair.server.receive_all(room, ample).wait(), connection_reset);
}

TEST(a_link_that_is_dropped_is_never_taken_for_closed) {
    Pair<Stream> pair;
    pair.client = {};
    Data room(10);
    assert_fails(pair.server.receive(room, ample).wait(), connection_reset);
    assert_fails(pair.server.send("x", ample).wait(), connection_reset);
}

TEST(a_stopped_peer_counts_as_alive_and_only_deadlines_end_waits) {
    Remote<Messages> remote{[](Loop& loop, Messages&) { loop.run(); }, LinkOptions{}.peer_timeout(1s)};
    remote.child.signal(SIGSTOP);
    assert_fails(remote.end.receive(2500ms).wait(), timed_out);
    assert_fails(remote.end.send(pattern(mib), 200ms).wait(), timed_out);
    remote.end.check(ample).get();
}

TEST(a_peer_killed_at_any_step_ends_every_wait_with_an_error) {
    const Data data = pattern(mib);
    for (int turns = 0; turns < 40; turns += 5) {
        Remote<Stream> remote{[&](Loop& loop, Stream& stream) {
            Data room(mib);
            const auto sending = stream.send(data, forever);
            const auto receiving = stream.receive_all(room, forever);
            for (int turn = 0; turn < turns; ++turn) {
                loop.run(200us);
            }
            raise(SIGKILL);
        }};
        Data room(2 * mib);
        auto receiving = remote.end.receive_all(room, ample);
        Result<> sent;
        while (sent) {
            sent = remote.end.send(data, ample).wait();
        }
        const Error lost = error_of(receiving.wait());
        assert_fails(Result<>{lost}, connection_reset);
        assert_fails(sent, connection_reset);
        assert_pattern({room.data(), lost.transferred()}, 0, 0);
        assert_false(remote.end.close(ample).wait().has_value());
        assert_int_equal(resources_held(), 0);
    }
}

TEST(a_peer_killed_during_writes_resets_the_link) {
    constexpr size_t size = 512 * kib;
    for (int round = 0; round < (on_iwarp() ? 8 : 1); ++round) {
        Remote<Stream> remote{[](Loop&, Stream& stream) {
            Region target = *stream.allocate(size, RemoteAccess::write);
            stream.offer(1, target).value();
            static_cast<void>(stream.receive(target.bytes(), forever).wait());
        }};
        const RemoteRegion target = remote.end.find_region(1, ample).get();
        const Region source = *remote.end.allocate(size);
        const Result<> written = kill_during_writes(
            remote.child, [&] { return remote.end.write(source.bytes(), target, 0, ample); });
        assert_fails(written, connection_reset);
    }
}
