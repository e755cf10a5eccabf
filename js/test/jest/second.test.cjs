// Jest gives each file a new sandbox, in which the package has to find the process that the first started.
require("./first.test.cjs");
