// hawser cat: joins standard input and output to a peer's, across a stream.
#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <csignal>

#include <hawser/stream.hpp>

#include "cli/commands.hpp"
#include "cli/link_options.hpp"
#include "cli/terminal.hpp"
#include "cli/worker.hpp"
#include "common/base/fd.hpp"

namespace hawser::cli {
namespace {

constexpr std::string_view cat_name = "hawser cat 1";
constexpr size_t cat_buffer_size = 512 << 10;

// An end that has written all it received says so by offering a region of this name. The stream
// itself can't carry that, being half-closed by then.
constexpr uint32_t receipt_name = 1;

// Gives 0 at the end, and ECANCELED once `interrupt` is readable.
base::Result<size_t> read_input(std::span<std::byte> into, int interrupt) {
    for (;;) {
        pollfd watched[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = interrupt, .events = POLLIN}};
        if (::poll(watched, 2, -1) > 0 && watched[0].revents == 0) {
            return base::Errno{ECANCELED};
        }
        const ssize_t length = watched[0].revents != 0 ? ::read(STDIN_FILENO, into.data(), into.size()) : -1;
        if (length >= 0 || (errno != EINTR && errno != EAGAIN)) {
            return static_cast<size_t>(HAWSER_TRY(base::from_syscall(length)));
        }
    }
}

base::Result<size_t> write_output(std::span<const std::byte> bytes) {
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t length = ::write(STDOUT_FILENO, &bytes[done], bytes.size() - done);
        if (length >= 0) {
            done += static_cast<size_t>(length);
        } else if (errno == EAGAIN) {
            pollfd output{.fd = STDOUT_FILENO, .events = POLLOUT};
            ::poll(&output, 1, -1);
        } else if (errno != EINTR) {
            return base::last_errno();
        }
    }
    return bytes.size();
}

template <class T>
T or_throw(base::Result<T> result, const char* doing) {
    if (!result) {
        throw std::system_error{result.error(), std::generic_category(), doing};
    }
    return *result;
}

// Some file systems report a failed write only now, and a reader of a pipe waits for it.
void close_output() {
    const base::Fd nothing{::open("/dev/null", O_WRONLY | O_CLOEXEC)};
    or_throw(base::from_syscall(::close(::dup(STDOUT_FILENO))), "can't write to standard output");
    ::dup2(nothing.get(), STDOUT_FILENO);
}

class Relay {
public:
    Relay(Loop& loop, Stream stream, Seconds timeout)
        : loop_(loop), stream_(std::move(stream)), timeout_(timeout) {}

    int run() {
        Operation<> ended = stream_.closed(forever);
        ended.on_ready([this] { interrupt_input(); });
        loop_.spawn(noting_failure(send_input()));
        loop_.spawn(noting_failure(receive_output()));
        while (!loop_.finish(std::chrono::milliseconds{500})) {
            show_progress('\r');
        }
        show_progress('\n');
        if (!failure_.empty()) {
            complain(failure_);
            return exit_failure;
        }
        confirm(ended);
        return 0;
    }

private:
    Task<> noting_failure(Task<> direction) {
        try {
            co_await direction;
        } catch (const std::exception& error) {
            failure_ = failure_.empty() ? error.what() : failure_;
            interrupt_input();
            // After a fault of the link, what has arrived is still worth writing out.
            if (stream_.is_open()) {
                abandon_.request_stop();
            }
        }
    }

    Task<> send_input() {
        for (;;) {
            const base::Result<size_t> length = co_await reader_;
            if (length.error() == ECANCELED && !(typed_ && output_ended_)) {
                *co_await stream_.closed({forever, abandon_.get_token()});
                throw std::runtime_error{"the peer closed the stream before the end of standard input"};
            }
            if (length.error() == ECANCELED || or_throw(length, "can't read standard input") == 0) {
                break;
            }
            *co_await stream_.send(outgoing_.bytes().first(*length), abandon_.get_token());
            sent_ += *length;
        }
        // If the link has ended, confirm() finds out whether anything was lost.
        (void)co_await stream_.shutdown(abandon_.get_token());
    }

    Task<> receive_output() {
        for (;;) {
            arrived_ = *co_await stream_.receive(incoming_.bytes(), abandon_.get_token());
            if (arrived_ == 0) {
                break;
            }
            const base::Result<size_t> written = co_await writer_;
            received_ += or_throw(written, "can't write to standard output");
        }
        close_output();
        output_ended_ = true;
        // Whoever takes a file at a terminal should not have to type ^D as well.
        if (typed_ && received_ != 0) {
            interrupt_input();
        }
    }

    void confirm(Operation<>& ended) {
        if (stream_.peer_tag() != tag_named(cat_name)) {
            stream_.close(timeout_).get();
            return;
        }
        (void)stream_.offer(receipt_name, receipt_);
        if (stream_.find_region(receipt_name, forever).wait()) {
            (void)stream_.close(timeout_).wait();
        } else {
            ended.get();  // a cat closes, and doesn't just vanish, only when it has written everything
        }
    }

    void interrupt_input() { ::eventfd_write(interrupt_.get(), 1); }

    void show_progress(char ending) const {
        const bool in_the_way = (typed_ && sent_ != 0) || (shown_ && received_ != 0);
        if (::isatty(STDERR_FILENO) == 0 || in_the_way || sent_ + received_ == 0) {
            return;
        }
        const Seconds time = Clock::now() - start_;
        const auto sent = static_cast<double>(sent_);
        const auto received = static_cast<double>(received_);
        const std::string line =
            fmt::format("sent {}, received {} in {}, {}/s", bytes_text(sent), bytes_text(received),
                        duration_text(time), bytes_text((sent + received) / time.count()));
        std::fprintf(stderr, "%-70s%c", line.c_str(), ending);
    }

    Loop& loop_;
    Stream stream_;
    Seconds timeout_;
    Region outgoing_ = *stream_.allocate(cat_buffer_size);
    Region incoming_ = *stream_.allocate(cat_buffer_size);
    Region receipt_ = *stream_.allocate(1, RemoteAccess::read);
    size_t arrived_ = 0;  // in incoming_

    const bool typed_ = ::isatty(STDIN_FILENO) != 0;
    const bool shown_ = ::isatty(STDOUT_FILENO) != 0;
    const Clock::time_point start_ = Clock::now();
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
    bool output_ended_ = false;
    std::string failure_;

    std::stop_source abandon_;
    base::Fd interrupt_{or_throw(base::from_syscall(::eventfd(0, EFD_CLOEXEC)), "can't make an eventfd")};
    Worker reader_{loop_, [this] { return read_input(outgoing_.bytes(), interrupt_.get()); }};
    Worker writer_{loop_, [this] { return write_output(incoming_.bytes().first(arrived_)); }};
};

Stream open_stream(Loop& loop, const EndOptions& end) {
    if (!end.listen) {
        return connect_safely<Stream>(loop, end, cat_name);
    }
    StreamListener listener =
        Stream::listen(loop, end.address, end.timeout, link_options(end, cat_name).backlog(1)).get();
    if (::isatty(STDERR_FILENO) != 0 || end.address.ends_with(":0")) {
        std::fprintf(stderr, "listening on %s\n", listener.local_address().to_string().c_str());
    }
    return listener.accept(forever).get();
}

}  // namespace

int cat(const EndOptions& options) {
    // Otherwise a descriptor of ours would take the number.
    or_throw(base::from_syscall(::fcntl(STDIN_FILENO, F_GETFD)), "can't read standard input");
    or_throw(base::from_syscall(::fcntl(STDOUT_FILENO, F_GETFD)), "can't write to standard output");
    std::signal(SIGPIPE, SIG_IGN);
    Loop loop;
    return Relay{loop, open_stream(loop, options), options.timeout}.run();
}

}  // namespace hawser::cli
