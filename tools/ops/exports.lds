{
  global: Graphpress*;
  local: *;
};
