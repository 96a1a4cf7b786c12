#include "ibcmd/server.hpp"

#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <memory>

#include "common/base/log.hpp"
#include "common/base/scope_exit.hpp"
#include "ibcmd/fatal_error.hpp"
#include "ibcmd/interruptions.hpp"

namespace hawser::ibcmd {
namespace {

constexpr int source_bits = 8;
constexpr int mads_in_one_turn = 64;
constexpr Duration accept_pause{100};
constexpr Duration farewell_patience{2000};

base::Fd catch_signals() {
    sigset_t caught;
    sigemptyset(&caught);
    for (const int number : {SIGTERM, SIGINT, SIGUSR1}) {
        sigaddset(&caught, number);
    }
    ::pthread_sigmask(SIG_BLOCK, &caught, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    Interruptions::prepare();
    return base::Fd{checked(::signalfd(-1, &caught, SFD_CLOEXEC), "signalfd")};
}

uint64_t random_seed() {
    uint64_t seed = 0;
    checked(static_cast<int>(::getrandom(&seed, sizeof seed, 0)), "getrandom");
    return seed;
}

// Clients get two descriptors each, out of those that the sending threads will never need.
Limits limits_within_descriptors(size_t ports) {
    rlimit descriptors{};
    checked(::getrlimit(RLIMIT_NOFILE, &descriptors), "getrlimit");
    descriptors.rlim_cur = descriptors.rlim_max;
    checked(::setrlimit(RLIMIT_NOFILE, &descriptors), "setrlimit");
    const rlim_t reserved = 32 + ((sending_threads.total + 1) * ports);
    if (descriptors.rlim_cur < reserved + 4) {
        throw FatalError{base::format("it needs at least %d descriptors; raise `ulimit -n`",
                                      static_cast<int>(reserved + 4))};
    }
    Limits limits;
    limits.clients =
        static_cast<size_t>(std::min<rlim_t>(limits.clients, (descriptors.rlim_cur - reserved) / 2));
    limits.clients_per_user = std::min(limits.clients_per_user, limits.clients / 2);
    return limits;
}

Broker broker_for(const VerbsDevice& device, uint8_t management_class) {
    const Adapter adapter = device.describe();
    return {adapter, management_class, random_seed(), limits_within_descriptors(adapter.ports.size())};
}

// A blocked write holds its descriptor's lock, so each thread opens its own.
Sender::Transmit transmitter(const ServerSettings& settings) {
    return [settings, ports = std::map<uint8_t, std::shared_ptr<MadPort>>{}](
               const AddressedMessage& datagram) mutable -> base::Status {
        std::shared_ptr<MadPort>& port = ports[datagram.address.port];
        if (!port) {
            MadPort opened = HAWSER_TRY(MadPort::open_sender(settings.device, datagram.address.port));
            port = std::make_shared<MadPort>(std::move(opened));
        }
        return port->send(datagram.address, encode(datagram.message, settings.management_class));
    };
}

FatalError port_failure(const ServerSettings& settings, unsigned port, int error) {
    const std::string where = base::format("port %u of %s", port, settings.device.c_str());
    if (error == EADDRINUSE && settings.management_class == standard_class) {
        return FatalError{
            "the kernel's ib_cm, or another CM, already holds " + where +
            ". Either start hawser-ibcmd before the ib_cm module loads, or pass --private-class "
            "on both hosts, which works beside rdma_cm"};
    }
    if (error == EADDRINUSE) {
        return FatalError{"another program already holds the private class on " + where};
    }
    const char* advice = error == EACCES ? "run hawser-ibcmd as root" : "is the ib_umad module loaded?";
    return FatalError{"can't open the MAD device for " + where + " (" + base::errno_text(error) + "); " +
                      advice};
}

}  // namespace

Server::Server(ServerSettings settings)
    : settings_(std::move(settings)),
      signals_(catch_signals()),
      device_(settings_.device),
      socket_(settings_.device),
      broker_(broker_for(device_, settings_.management_class)),
      sender_(transmitter(settings_)),
      epoll_(checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {
    open_ports();
    bool watching = watch(signals_.get(), Source::signals) && watch(device_.fd(), Source::device) &&
                    watch(socket_.fd(), Source::new_clients);
    for (size_t index = 0; index < ports_.size(); ++index) {
        watching = watching && watch(ports_[index].fd(), Source::port, index);
    }
    checked(watching ? 0 : -1, "epoll_ctl");
}

void Server::open_ports() {
    for (const AdapterPort& port : broker_.machine().adapter().ports) {
        auto opened = MadPort::open_receiver(settings_.device, port.number, settings_.management_class);
        if (!opened) {
            throw port_failure(settings_, port.number, opened.error());
        }
        ports_.push_back(*std::move(opened));
    }
}

base::Status Server::watch(int fd, Source source, uint64_t index) {
    epoll_event interest{EPOLLIN, {.u64 = (index << source_bits) | static_cast<uint8_t>(source)}};
    HAWSER_TRY(base::from_syscall(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &interest)));
    return {};
}

void Server::run_until_signalled() {
    while (!stopping_) {
        wait_and_handle();
    }
    for (const auto& entry : clients_) {
        broker_.detach(entry.first);
    }
    const Interruptions interruptions;
    clients_.clear();
    carry_out_actions();
    sender_.flush(farewell_patience);
    print_counters();
}

// Each source gets one bounded turn in each round, so that none can starve another.
void Server::wait_and_handle() {
    const Time wake = std::min(broker_.machine().next_timer().value_or(Time::max()),
                               resume_accepting_.value_or(Time::max()));
    epoll_event ready[64];
    const int count =
        ::epoll_wait(epoll_.get(), ready, std::size(ready), base::Deadline{wake}.poll_timeout());
    if (count < 0 && errno != EINTR) {
        checked(count, "epoll_wait");
    }
    const Interruptions interruptions;
    const Time now = base::Clock::now();
    broker_.advance(now);
    carry_out_actions();
    if (resume_accepting_ && *resume_accepting_ <= now) {
        resume_accepting_ =
            watch(socket_.fd(), Source::new_clients) ? std::nullopt : std::optional{now + accept_pause};
    }
    for (int index = 0; index < count; ++index) {
        const uint64_t tag = ready[index].data.u64;
        handle(static_cast<Source>(tag & 0xff), tag >> source_bits);
        carry_out_actions();
    }
}

void Server::handle(Source source, uint64_t index) {
    switch (source) {
        case Source::signals:
            handle_signal();
            break;
        case Source::device:
            device_.read_news();
            broker_.machine().update(device_.describe());
            break;
        case Source::new_clients:
            accept_client();
            break;
        case Source::port:
            read_port(ports_[static_cast<size_t>(index)]);
            break;
        case Source::client:
            serve_client(index);
            break;
    }
}

void Server::handle_signal() {
    signalfd_siginfo caught{};
    checked(static_cast<int>(::read(signals_.get(), &caught, sizeof caught)), "reading a signal");
    if (caught.ssi_signo == SIGUSR1) {
        print_counters();
    } else {
        stopping_ = true;
    }
}

void Server::accept_client() {
    auto socket = socket_.accept();
    if (socket) {
        if (const base::Status admitted = admit(*socket); !admitted) {
            HAWSER_LOG(info, "refusing a client of user %u: %s", socket->user(),
                       base::errno_text(admitted.error()).c_str());
            socket->turn_away(admitted.error());
        }
    } else if (socket.error() != EAGAIN && socket.error() != ECONNABORTED) {
        // The host is short of something, and trying again at once would only spin.
        HAWSER_LOG(error, "can't accept a client: %s", base::errno_text(socket.error()).c_str());
        ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket_.fd(), nullptr);
        resume_accepting_ = base::Clock::now() + accept_pause;
    }
}

base::Status Server::admit(ClientSocket& socket) {
    // In the private class no rdma_cm peer could reach such a listener.
    const bool trusted = settings_.share_rdma_cm_ids || socket.user() == 0 || socket.user() == ::geteuid();
    const bool may_listen_for_rdma_cm = trusted && settings_.management_class == standard_class;
    const ClientId client = HAWSER_TRY(broker_.attach(socket.user(), may_listen_for_rdma_cm));
    base::ScopeExit undo{[&] { broker_.detach(client); }};
    HAWSER_TRY(watch(socket.fd(), Source::client, client));
    HAWSER_TRY(socket.welcome());
    clients_.emplace(client, std::move(socket));
    undo.dismiss();
    return {};
}

void Server::serve_client(ClientId client) {
    const ClientSocket& socket = clients_.at(client);
    const auto request = socket.receive();
    if (request.error() == EAGAIN) {
        return;
    }
    if (request) {
        const ucm::Response response = broker_.execute(client, *request);
        carry_out_actions();
        if (socket.respond(response)) {
            return;
        }
    }
    broker_.detach(client);
    clients_.erase(client);
}

void Server::read_port(const MadPort& port) {
    for (int turn = 0; turn < mads_in_one_turn; ++turn) {
        const auto packet = port.receive();
        if (packet.error() == EAGAIN) {
            return;
        }
        if (!packet) {
            throw FatalError{"the device has failed or was removed", packet.error()};
        }
        broker_.receive(packet->from, {packet->mad.data(), packet->size});
    }
}

void Server::carry_out_actions() {
    sender_.post(broker_.machine().take_datagrams());
    for (const ClientId client : broker_.take_doorbells()) {
        clients_.at(client).ring();
    }
}

void Server::print_counters() {
    const Counters& counters = broker_.counters();
    const Sender::Totals totals = sender_.totals();
    std::printf(
        "clients=%zu ids=%zu unread_events=%zu received=%" PRIu64 " malformed=%" PRIu64 " sent=%" PRIu64
        " unsent=%" PRIu64 " refused_requests=%" PRIu64 " refused_clients=%" PRIu64 "\n",
        broker_.clients(), broker_.machine().size(), broker_.unread_events(), counters.received,
        counters.malformed, totals.sent, totals.unsent, counters.refused_requests, counters.refused_clients);
    std::fflush(stdout);
}

}  // namespace hawser::ibcmd
