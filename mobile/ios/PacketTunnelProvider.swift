import Foundation
import NetworkExtension
import Network
import os

/// The least that a packet tunnel needs. Build it in one target with the generated Pqwg.swift.
final class PacketTunnelProvider: NEPacketTunnelProvider {
    private let current = OSAllocatedUnfairLock<Tunnel?>(initialState: nil)
    private let monitor = NWPathMonitor(prohibitedInterfaceTypes: [.other])
    private var tunnel: Tunnel? { current.withLock { $0 } }

    override func startTunnel(options: [String: NSObject]? = nil) async throws {
        // A real app keeps these in the keychain, so that the system can start the tunnel on demand.
        let config = try TunnelConfig(
            text: options?["config"] as? String ?? "",
            privateKey: options?["privateKey"] as? String
        )
        try await setTunnelNetworkSettings(Self.systemSettings(config.networkSettings()))
        let system = SystemSide(flow: packetFlow)
        // On a network with only IPv6, an IPv4 endpoint is reached at the address that the resolver makes of it.
        let started = try Tunnel.overPackets(
            sink: system, config: config, platform: system, options: TunnelOptions(resolveAddresses: true)
        )
        current.withLock { $0 = started }
        monitor.pathUpdateHandler = { [weak self] _ in try? self?.tunnel?.networkChanged() }
        monitor.start(queue: .global())
        forwardPackets(system)
    }

    override func stopTunnel(with reason: NEProviderStopReason) async {
        monitor.cancel()
        try? tunnel?.stop()
        current.withLock { $0 = nil }
    }

    override func sleep() async {
        try? tunnel?.sleep()
    }

    override func wake() {
        try? tunnel?.wake()
    }

    private func forwardPackets(_ system: SystemSide) {
        packetFlow.readPackets { [weak self] packets, _ in
            guard let self, let tunnel = self.tunnel else { return }
            if let errors = try? tunnel.send(packets: packets), !errors.isEmpty {
                system.deliver(packets: errors)
            }
            self.forwardPackets(system)
        }
    }

    private static func systemSettings(_ ours: NetworkSettings) -> NEPacketTunnelNetworkSettings {
        // The system only displays this address, and a config may have several peers.
        let settings = NEPacketTunnelNetworkSettings(tunnelRemoteAddress: "127.0.0.1")
        settings.mtu = NSNumber(value: ours.mtu)

        let own4 = ours.addresses.filter { !$0.isIpv6 }
        let ipv4 = NEIPv4Settings(addresses: own4.map(\.address), subnetMasks: own4.map(\.mask))
        ipv4.includedRoutes = ours.routes.filter { !$0.isIpv6 }.map {
            NEIPv4Route(destinationAddress: $0.address, subnetMask: $0.mask)
        }
        settings.ipv4Settings = ipv4

        let own6 = ours.addresses.filter(\.isIpv6)
        // iOS ignores an address whose prefix is longer than 120 bits.
        let ipv6 = NEIPv6Settings(
            addresses: own6.map(\.address), networkPrefixLengths: own6.map { NSNumber(value: min($0.length, 120)) }
        )
        ipv6.includedRoutes = ours.routes.filter(\.isIpv6).map {
            NEIPv6Route(destinationAddress: $0.address, networkPrefixLength: NSNumber(value: $0.length))
        }
        settings.ipv6Settings = ipv6

        if !ours.dnsServers.isEmpty {
            let dns = NEDNSSettings(servers: ours.dnsServers)
            dns.searchDomains = ours.searchDomains
            dns.matchDomains = ours.dnsDomains.isEmpty ? [""] : ours.dnsDomains
            settings.dnsSettings = dns
        }
        return settings
    }
}

/// Apart from the provider, so that the tunnel holds no reference to its owner.
private final class SystemSide: Platform, PacketSink, @unchecked Sendable {
    private let flow: NEPacketTunnelFlow

    init(flow: NEPacketTunnelFlow) {
        self.flow = flow
    }

    func deliver(packets: [Data]) {
        // The tunnel's threads have no pool of their own.
        autoreleasepool {
            let families = packets.map { NSNumber(value: ($0.first ?? 0) >> 4 == 6 ? AF_INET6 : AF_INET) }
            _ = flow.writePackets(packets, withProtocols: families)
        }
    }

    /// The system keeps a provider's own sockets and lookups out of its tunnel.
    func protect(socket: Int32) -> Bool {
        true
    }

    func resolve(host: String) throws -> [String] {
        // With no flags, iOS also translates a literal IPv4 address for NAT64.
        var hints = addrinfo()
        hints.ai_socktype = SOCK_DGRAM
        var list: UnsafeMutablePointer<addrinfo>?
        let status = getaddrinfo(host, nil, &hints, &list)
        guard status == 0, let first = list else {
            throw PlatformError.Failed(reason: String(cString: gai_strerror(status)))
        }
        defer { freeaddrinfo(first) }
        return sequence(first: first, next: { $0.pointee.ai_next }).compactMap { entry -> String? in
            var text = [CChar](repeating: 0, count: Int(NI_MAXHOST))
            let found = entry.pointee
            let status = getnameinfo(
                found.ai_addr, found.ai_addrlen, &text, socklen_t(NI_MAXHOST), nil, 0, NI_NUMERICHOST
            )
            return status == 0 ? String(cString: text) : nil
        }
    }
}
