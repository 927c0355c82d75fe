// Asking the planner, which is Python: this process's own, or a helper process. ape/dispatch/questions.py answers.
#pragma once

#include "words.h"

// A question starts with one of these. An answer starts with a status, and a failure's goes on with its message.
enum { ASK_FOR_PROGRAM, ASK_FOR_KERNELS, ASK_FOR_CUBLAS };

typedef struct {
  Message message;  // whose words the asker frees, even after a failure
  Reader reader;    // at what follows the status
} Answer;

// Ask a question, and free it.
Status ask(Message *question, Answer *answer);

// Fail, and have the next question start another helper.
Status damaged_answer(void);

// A function of Python's, which writes its answer with `ape_write`. Null stands for the helper process.
typedef void (*Planner)(const i64 *question, size_t count, Message *answer);
typedef void *(*ThreadState)(void);  // PyGILState_GetThisThreadState
SHARED void ape_set_planner(Planner planner, ThreadState thread_state);
bool is_inside_python(void);

// Ask for a thread that is not Python's, and give up if the GIL is not to be had. An empty question needs no answer.
Status ask_by_proxy(Planner planner, const Message *question, Message *answer);

// Have the helper process answer, and start it if none is running.
Status ask_the_helper(const Message *question, Message *answer);
void dismiss_the_helper(void);
