// Spoils the guest's network for as long as it lives. Needs root.
#pragma once

#include "support/guest.hpp"

namespace hawser::test {

// Soft iWARP has one device, whose traffic goes through the loopback interface.
class Netem {
public:
    explicit Netem(const std::string& rule) { change(rule); }
    ~Netem() { apply("del", ""); }
    Netem(const Netem&) = delete;
    Netem& operator=(const Netem&) = delete;

    // Packets that are being delayed keep their time.
    static void change(const std::string& rule) { apply("replace", " netem " + rule); }

private:
    static void apply(const std::string& verb, const std::string& rule) {
        shell(std::string{"for link in "} + (on_iwarp() ? "lo" : "veth0 veth1") + "; do tc qdisc " + verb +
              " dev $link root" + rule + " || exit; done");
    }
};

}  // namespace hawser::test
