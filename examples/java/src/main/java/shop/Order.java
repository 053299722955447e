package shop;

import java.math.BigDecimal;

record Order(long id, BigDecimal amount) {}
