// Squares a number in a session.
//
//     c++ -std=c++17 example.cc $(pkg-config --cflags --libs tensorflow_cc)
#include <iostream>
#include <memory>

#include "tensorflow/core/framework/node_def_builder.h"
#include "tensorflow/core/public/session.h"

namespace tf = tensorflow;

int main() {
  tf::GraphDef graph;
  TF_CHECK_OK(tf::NodeDefBuilder("x", "Placeholder").Attr("dtype", tf::DT_FLOAT).Finalize(graph.add_node()));
  TF_CHECK_OK(tf::NodeDefBuilder("y", "Square").Input("x", 0, tf::DT_FLOAT).Finalize(graph.add_node()));

  std::unique_ptr<tf::Session> session(tf::NewSession(tf::SessionOptions()));
  TF_CHECK_OK(session->Create(graph));
  std::vector<tf::Tensor> outputs;
  TF_CHECK_OK(session->Run({{"x", tf::Tensor(5.0f)}}, {"y"}, {}, &outputs));
  float result = outputs[0].scalar<float>()();
  std::cout << "5 squared is " << result << "\n";
  return result != 25;
}
