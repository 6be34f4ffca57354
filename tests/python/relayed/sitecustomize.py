import through_relay

through_relay.install()
