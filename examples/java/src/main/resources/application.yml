spring:
  application:
    name: shop
duely:
  server: 127.0.0.1:7420
  slots: 16
shop:
  packing-time: 2d
  settle-cron: "0 0 2 * * MON-FRI"
logging:
  pattern:
    correlation: "[%X{duely.run}] "
management:
  endpoint:
    health:
      show-details: always
