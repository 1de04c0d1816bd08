databases:
  main:
    url: postgres://postgres@main:5432/shop
    password: {env: SAMPLE_PASSWORD}
  replica:
    url: postgres://postgres@replica:5432/shop
    password: {env: SAMPLE_PASSWORD}
