"""What a sweep decides before it trains: its plan, cost, identity and starting model."""
