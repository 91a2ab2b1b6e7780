{
  global: Java_*;
  local: *;
};
