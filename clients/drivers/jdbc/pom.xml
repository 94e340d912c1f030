<?xml version="1.0" encoding="UTF-8"?>
<!-- Fetches the JDBC driver for .ci/drivers. Nothing is built: Java runs the test from its source. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>keyfold</groupId>
  <artifactId>jdbc-test</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.postgresql</groupId>
      <artifactId>postgresql</artifactId>
      <version>42.7.15</version>
    </dependency>
  </dependencies>
</project>
