# Two databases, whose passwords are the keys main and replica of the Secret rowcall-databases.
configSecret: rowcall-databases
config:
  databases:
    main:
      url: postgres://app@db1:5432/shop
      password: {file: main}
    replica:
      url: postgres://app@db2:5432/shop
      password: {file: replica}

cronJobs:
  nightly:
    schedule: "0 2 * * *"
    args: [compare, main, replica, --format, json]
