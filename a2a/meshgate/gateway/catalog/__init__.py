"""What the hub publishes and calls: inbounds, outbounds, cards and credentials."""
