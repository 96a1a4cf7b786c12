// hawser-ibcmd: the command line.
#include <getopt.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>

#include "common/base/text.hpp"
#include "ibcmd/server.hpp"

namespace hawser::ibcmd {
namespace {

constexpr const char* help_text = R"(Usage: hawser-ibcmd --device NAME [--private-class | --share-rdma-cm-ids]

Runs the InfiniBand communication manager for the libibcm programs on one device.

  -d, --device NAME        the RDMA device, such as mlx5_0
  -p, --private-class      use a vendor management class: works beside the kernel's CM, but
                           reaches only hosts whose hawser-ibcmd does the same
      --share-rdma-cm-ids  let every user, not only root, listen on rdma_cm's service ids
  -h, --help               show this text
  -V, --version            show the version

It prints "ready" once programs can connect, and its counters on SIGUSR1.
)";

void complain(const std::string& problem) {
    std::fprintf(stderr, "hawser-ibcmd: %s\n", base::printable(problem).c_str());
}

[[noreturn]] void exit_for_usage(const std::string& problem) {
    complain(problem + "; try --help");
    std::exit(2);
}

ServerSettings parse_arguments(int argc, char** argv) {
    const option options[] = {
        {"device", required_argument, nullptr, 'd'},      {"private-class", no_argument, nullptr, 'p'},
        {"share-rdma-cm-ids", no_argument, nullptr, 's'}, {"help", no_argument, nullptr, 'h'},
        {"version", no_argument, nullptr, 'V'},           {},
    };
    ServerSettings settings;
    for (int letter = 0; (letter = ::getopt_long(argc, argv, ":d:phV", options, nullptr)) != -1;) {
        if (letter == 'd' && settings.device.empty()) {
            settings.device = optarg;
        } else if (letter == 'd') {
            exit_for_usage("each service takes one --device");
        } else if (letter == 'p') {
            settings.management_class = private_class;
        } else if (letter == 's') {
            settings.share_rdma_cm_ids = true;
        } else if (letter == 'h' || letter == 'V') {
            std::fputs(letter == 'h' ? help_text : "hawser-ibcmd " HAWSER_VERSION "\n", stdout);
            std::exit(0);
        } else if (letter == ':') {
            exit_for_usage("--device needs a name");
        } else {
            exit_for_usage("unknown option " +
                           (optopt != 0 ? base::format("-%c", optopt) : argv[optind - 1]));
        }
    }
    if (optind < argc) {
        exit_for_usage(std::string{"unexpected argument "} + argv[optind]);
    }
    if (settings.device.empty()) {
        exit_for_usage("--device is required");
    }
    if (settings.share_rdma_cm_ids && settings.management_class == private_class) {
        exit_for_usage(
            "rdma_cm peers can't reach --private-class, so --share-rdma-cm-ids has no use with it");
    }
    return settings;
}

// The readiness message of sd_notify(3).
void tell_systemd_ready() {
    const char* setting = std::getenv("NOTIFY_SOCKET");
    const std::string path = setting != nullptr ? setting : "";
    sockaddr_un address{AF_UNIX};
    if (path.empty() || path.size() > sizeof address.sun_path) {
        return;
    }
    path.copy(address.sun_path, path.size());
    if (path.front() == '@') {
        address.sun_path[0] = '\0';
    }
    const base::Fd socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    const std::string_view message = "READY=1";
    ::sendto(socket.get(), message.data(), message.size(), MSG_NOSIGNAL,
             reinterpret_cast<sockaddr*>(&address),
             static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

}  // namespace
}  // namespace hawser::ibcmd

int main(int argc, char** argv) {
    using namespace hawser::ibcmd;
    try {
        Server service{parse_arguments(argc, argv)};
        std::puts("ready");
        std::fflush(stdout);
        tell_systemd_ready();
        service.run_until_signalled();
        return 0;
    } catch (const std::exception& failure) {
        complain(failure.what());
        return 1;
    }
}
