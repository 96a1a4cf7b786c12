#include "links/links.hpp"
#include "support/sanitizer.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

long resident_kib() {
    return std::stol(shell("awk '/^Rss/ { print $2 }' /proc/" + std::to_string(getpid()) + "/smaps_rollup"));
}

void expect_message(Messages& end, size_t size, unsigned seed) {
    const Message message = end.receive(ample).get();
    assert_int_equal(message.size(), size);
    assert_pattern(message.bytes(), 0, seed);
}

}  // namespace

TEST(messages_of_every_awkward_size_arrive_whole) {
    Pair<Messages> pair;
    for (const size_t size :
         std::initializer_list<size_t>{0, 1, 68, 69, 4083, 4084, 4085, 8168, 256 * kib - 1, 256 * kib, mib}) {
        pair.client.send(pattern(size, 3), ample).get();
        expect_message(pair.server, size, 3);
    }
}

TEST(a_message_over_either_ends_limit_is_refused_at_the_sender) {
    Pair<Messages> pair{{}, LinkOptions{}.max_message(1000)};
    assert_int_equal(pair.client.max_message(), 1000);
    assert_contains(error_of(pair.client.send(pattern(1001), ample).wait()).cause(), "limit of 1000");
    assert_fails(pair.server.post(pattern(1001)), message_size);
    assert_fails(pair.client.draft(1001), message_size);
    pair.client.send(pattern(1000), ample).get();
    expect_message(pair.server, 1000, 0);
}

TEST(a_message_larger_than_lockable_memory_arrives_and_is_given_back) {
    Pair<Messages> pair{LinkOptions{}.max_message(1024 * mib)};
    const Data data = pattern(20 * mib);
    const long before = resident_kib();
    auto sending = pair.client.send(data, ample);
    expect_message(pair.server, data.size(), 0);
    sending.get();
    skip_if_sanitized("it arrives, but a sanitizer keeps memory of its own");
    assert_true(resident_kib() - before < 4096);
}

TEST(both_ends_may_send_a_largest_message_before_either_receives) {
    const Baton done;
    const auto talk = [&](Loop&, Messages& end) {
        end.send(pattern(10), ample).get();
        end.send(pattern(mib), ample).get();
        expect_message(end, 10, 0);
        expect_message(end, mib, 0);
        end.close(ample).get();
    };
    Remote<Messages> remote{[&](Loop& loop, Messages& end) {
        talk(loop, end);
        done.post();
    }};
    talk(remote.loop, remote.end);
    done.wait();
}

TEST(drafts_are_filled_in_place_and_sent_or_cancelled) {
    Pair<Messages> pair{LinkOptions{}.buffer_count(4)};
    std::vector<Draft> drafts;
    for (const size_t size : std::initializer_list<size_t>{10, 4000, 4000, 4000, 4000, 4000, 300 * kib}) {
        drafts.push_back(*pair.client.draft(size + 50));
        drafts.back().truncate(size);
        fill_pattern(drafts.back().bytes(), 0, 5);
    }
    pair.client.send(pattern(20'000), ample).get();  // drafts don't hold up other sends
    expect_message(pair.server, 20'000, 0);

    drafts.erase(drafts.begin() + 1);
    for (Draft& draft : drafts) {
        const size_t size = draft.size();
        pair.client.send_draft(std::move(draft), ample).get();
        expect_message(pair.server, size, 5);
    }
    const Draft outlives_its_link = *pair.client.draft(1000);
    pair.client.close(ample).get();
    fill_pattern(outlives_its_link.bytes(), 0, 0);
    assert_fails(pair.server.receive(ample).wait(), no_message_available);
}

TEST(callbacks_report_connect_receive_and_disconnect) {
    Loop loop;
    std::string log;
    Messages served;
    MessageListener listener = Messages::listen(loop, any_port()).get();
    listener.on_connect([&](Messages link) {
        log += "connect ";
        served = std::move(link);
        served.on_message([&](Message message) { (log += message.chars()) += ' '; });
        served.on_disconnect([&](const Result<>& how) {
            log += how ? "closed" : "lost";
            served = {};
            loop.stop();
        });
        listener = {};
    });
    Messages client = Messages::connect(loop, listener.local_address().to_string(), ample, from_b()).get();
    client.post("one").value();
    client.post("two").value();
    const auto closing = client.close(ample);
    loop.run(ample);
    assert_string_equal(log.c_str(), "connect one two closed");
}

TEST(a_callback_may_destroy_its_own_link) {
    Pair<Messages> pair;
    int calls = 0;
    pair.server.on_message([&](Message) {
        pair.server = {};
        ++calls;
    });
    pair.client.post("one").value();
    pair.client.post("two").value();
    assert_fails(pair.client.closed(ample).wait(), connection_reset);
    assert_int_equal(calls, 1);
}

TEST(a_callback_that_owns_its_link_may_be_removed_from_inside_or_outside) {
    for (const bool inside : {true, false}) {
        Pair<Messages> pair;
        auto owned = std::make_shared<Messages>(std::move(pair.server));
        Messages& server = *owned;
        int calls = 0;
        server.on_message([&, owned = std::move(owned)](Message) {
            if (++calls == 3 && inside) {
                owned->on_message({});
            }
        });
        for (int sent = 1; sent <= 3; ++sent) {
            pair.client.post("alone").value();
            drive_until(pair.loop, [&] { return calls == sent; });
        }
        if (!inside) {
            server.on_message({});
        }
        assert_fails(pair.client.closed(ample).wait(), connection_reset);
    }
}

TEST(messages_of_every_size_are_given_in_place) {
    Pair<Messages> pair;
    const std::vector<size_t> sizes{0, 1, 64, 4084, 4085, 7, 300 * kib, 9};
    size_t count = 0;
    pair.server.on_message([](Message) { fail_test("the earlier callback was kept"); });
    pair.server.on_message_in_place([&](Bytes message) {
        assert_int_equal(message.size(), sizes.at(count));
        assert_pattern(message, 0, static_cast<unsigned>(count++));
    });
    for (unsigned index = 0; index < sizes.size(); ++index) {
        pair.client.post(pattern(sizes[index], index)).value();
    }
    drive_until(pair.loop, [&] { return count == sizes.size(); });
}

TEST(bytes_in_place_last_while_their_callback_receives_more_and_destroys_the_link) {
    Pair<Messages> pair{LinkOptions{}.buffer_count(2)};
    bool called = false;
    pair.server.on_message_in_place([&](Bytes first) {
        for (unsigned seed = 1; seed < 10; ++seed) {
            expect_message(pair.server, 3000, seed);
        }
        pair.server = {};
        assert_pattern(first, 0, 0);
        called = true;
    });
    for (unsigned seed = 0; seed < 10; ++seed) {
        pair.client.post(pattern(3000, seed)).value();
    }
    drive_until(pair.loop, [&] { return called; });
}

TEST(sends_wait_in_a_bounded_queue) {
    Remote<Messages> remote{[](Loop&, Messages&) {}, LinkOptions{}.buffer_count(2).max_waiting(5)};
    const Data data = pattern(4000);
    std::vector<Operation<>> sends(20);
    for (Operation<>& send : sends) {
        send = remote.end.send(data, forever);
    }
    assert_fails(sends.back().wait(), no_buffer_space);
    assert_fails(remote.end.post(data), no_buffer_space);
    assert_false(sends[6].ready_within(100ms));
    remote.end = {};
    assert_fails(sends[6].wait(), operation_canceled);
}

TEST(a_message_cut_off_by_its_deadline_is_never_delivered) {
    const Baton go;
    Remote<Messages> remote{[&](Loop&, Messages& end) {
                                go.wait();
                                expect_message(end, 11, 0);
                                end.send("got it", ample).get();
                            },
                            LinkOptions{}.buffer_count(2)};
    for (const size_t size : {mib, 100 * kib}) {
        const Error late = error_of(remote.end.send(pattern(size), 100ms).wait());
        assert_true(late == std::errc::timed_out);
        assert_int_equal(late.transferred(), 0);
    }
    go.post();
    remote.end.send(pattern(11), ample).get();
    assert_true(remote.end.receive(ample).get().chars() == "got it");
}

TEST(a_spinning_loop_carries_round_trips_with_one_frame_each_way) {
    Remote<Messages> remote{[](Loop& loop, Messages& end) {
        end.on_message([&](Message message) { end.post(message.bytes()).value(); });
        loop.run();
    }};
    remote.loop.spin_for(1ms);
    for (int count = 0; count < 200; ++count) {
        remote.end.send(pattern(64), ample).get();
        expect_message(remote.end, 64, 0);
    }
    assert_in_range(remote.end.stats().frames_sent, 200, 202);
    assert_in_range(remote.end.stats().frames_received, 200, 202);
}

TEST(a_paused_callback_gets_nothing_and_the_sender_waits) {
    constexpr int count = 50;
    Pair<Messages> pair{smallest_buffers()};
    int received = 0;
    std::optional<Result<>> ending;
    pair.server.on_disconnect([&](const Result<>& outcome) { ending = outcome; });
    pair.server.on_message([&](Message message) {
        assert_pattern(message.bytes(), 0, received++);
        if (received == 1 || received == count - 1) {
            pair.server.pause_messages();
        }
    });
    for (int index = 0; index < count; ++index) {
        *pair.client.post(pattern(100, index));
    }
    drive_until(pair.loop, [&] { return received > 0; });
    assert_fails(pair.client.flush(100ms).wait(), timed_out);
    assert_int_equal(received, 1);

    pair.server.resume_messages();
    pair.client.close(ample).get();
    drive_until(pair.loop, [&] { return !pair.server.is_open(); });
    assert_true(received == count - 1 && !ending);
    pair.server.resume_messages();
    drive_until(pair.loop, [&] { return ending.has_value(); });
    assert_true(received == count && ending->has_value());
}

TEST(a_paused_link_reports_its_end_once_its_messages_have_been_received) {
    Pair<Messages> pair;
    bool ended = false;
    pair.server.on_message([](Message) { fail_test("it is paused"); });
    pair.server.on_disconnect([&](const Result<>&) { ended = true; });
    pair.server.pause_messages();
    pair.client.send("last", ample).get();
    pair.client.close(ample).get();
    drive_until(pair.loop, [&] { return !pair.server.is_open(); });
    pair.loop.run(5ms);
    assert_true(!ended && pair.server.receive(ample).get().chars() == "last");
    drive_until(pair.loop, [&] { return ended; });
}
