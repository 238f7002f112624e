domain: edge
descriptors:
  # As envoyproxy/ratelimit has it.
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 100}

  - key: api_key
    policy: "10/second; 100/5m; 10000/month quota"

  # Envoy charges an estimate of the tokens, and settles it when the stream ends.
  # The lease must outlast the route's time-out.
  - key: chat_key
    policy: "60/minute; tokens=90000/minute; 3 concurrent lease 6m"

  # Envoy checks at a cost of 0, and reports the tokens when the stream ends.
  - key: embeddings_key
    rate_limit: {unit: day, requests_per_unit: 1000000}
