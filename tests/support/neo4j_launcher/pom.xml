<!-- Neo4j Community (GPL-3.0), for the tests and the benchmark only. It is never shipped. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>constgnn</groupId>
  <artifactId>neo4j-launcher</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.neo4j</groupId>
      <artifactId>neo4j</artifactId>
      <version>${neo4j}</version>
    </dependency>
  </dependencies>
</project>
